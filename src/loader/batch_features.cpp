#include "loader/batch_features.h"

#include <algorithm>
#include <set>

#include "base/fail.h"

namespace featcache {

void require_row_for_each(Domain domain, const Graph& graph, const Feature& table, std::string_view what) {
  const int64_t needed = domain == Domain::kNode ? graph.num_nodes() : graph.num_edges();
  if (table.num_rows() == Feature::kNoRowCount || table.num_rows() >= needed) return;
  fail<ValueError>("the graph has {} {}, but the {} have only {} rows", needed,
                   domain == Domain::kNode ? "nodes" : "edges", what, table.num_rows());
}

BatchFeatures BatchFeatures::none(const LoaderOptions& options) {
  if (options.node_features || options.edge_features)
    fail<ValueError>("node_features and edge_features name features of a FeatureStore, but the loader has none");
  return {};
}

BatchFeatures BatchFeatures::of(const std::shared_ptr<Feature>& feature, const Graph& graph,
                                const LoaderOptions& options) {
  if (!feature) fail<ValueError>("the loader's features are null");
  require_row_for_each(Domain::kNode, graph, *feature, "features");
  BatchFeatures features = none(options);
  features.requests_.push_back({feature, 0, options.gather});
  return features;
}

BatchFeatures BatchFeatures::of(const FeatureStore& store, const Graph& graph, const LoaderOptions& options) {
  std::set<FeatureKey> keys;
  for (const std::string& name : options.node_features.value_or(std::vector<std::string>()))
    keys.insert({Domain::kNode, "", name});
  for (const std::string& name : options.edge_features.value_or(std::vector<std::string>()))
    keys.insert({Domain::kEdge, "", name});
  if (!options.node_features && !options.edge_features) {
    for (const FeatureKey& key : store.keys()) {
      if (key.type.empty()) keys.insert(key);
    }
    if (keys.empty() && !store.keys().empty())
      fail<ValueError>(
          "every feature of the store has a type, but a Loader over a plain Graph reads those without one");
  }
  BatchFeatures features;
  std::vector<std::string>& names = features.names_.emplace();
  for (const FeatureKey& key : keys) {
    const std::shared_ptr<Feature>& feature = store.at(key);
    require_row_for_each(key.domain, graph, *feature, fmt::format("features {:?}", key.name));
    const size_t first_list = key.domain == Domain::kNode ? 0 : 1;
    const size_t lists = key.domain == Domain::kNode ? 1 : options.fanouts.size();
    for (size_t list = first_list; list < first_list + lists; ++list) {
      features.requests_.push_back({feature, list, options.gather});
      names.push_back(key.name);
    }
  }
  return features;
}

bool BatchFeatures::reads_edges() const {
  return std::ranges::any_of(requests_, [](const FeatureRequest& request) { return request.id_list > 0; });
}

void BatchFeatures::take(std::deque<Prefetch>& reads, Batch& batch, Stream stream) const {
  if (names_) batch.edge_features.resize(batch.blocks.size());
  for (size_t i = 0; i < requests_.size(); ++i) {
    FeatureRows rows = reads[i].take(stream);
    if (!names_) {
      batch.lease = std::move(rows.lease);
      batch.features = std::move(rows.array);
      continue;
    }
    const size_t list = requests_[i].id_list;
    (list == 0 ? batch.node_features : batch.edge_features[list - 1]).emplace((*names_)[i], std::move(rows));
  }
}

}  // namespace featcache
