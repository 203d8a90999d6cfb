#pragma once

#include <optional>
#include <string>
#include <vector>

#include "featcache/loader.h"
#include "loader/pipeline.h"

namespace featcache {

/// The features that a Loader reads, and where in a batch their rows go. A batch's first list of ids is its input
/// nodes. If there are edge features, the edges of each block follow.
class BatchFeatures {
 public:
  /// The factories throw unless the features fit the graph and the options.
  static BatchFeatures none(const LoaderOptions& options);
  static BatchFeatures of(const std::shared_ptr<Feature>& feature, const Graph& graph, const LoaderOptions& options);
  static BatchFeatures of(const FeatureStore& store, const Graph& graph, const LoaderOptions& options);

  [[nodiscard]] const std::vector<FeatureRequest>& requests() const { return requests_; }
  [[nodiscard]] bool reads_edges() const;

  /// Takes the rows of each request into the batch, whose blocks must be there.
  void take(std::deque<Prefetch>& reads, Batch& batch, Stream stream) const;

 private:
  std::vector<FeatureRequest> requests_;
  /// By request, if the features are a store's.
  std::optional<std::vector<std::string>> names_;
};

/// Throws if the table has fewer rows than the graph has nodes, or edges. `what` is like "labels".
void require_row_for_each(Domain domain, const Graph& graph, const Feature& table, std::string_view what);

}  // namespace featcache
