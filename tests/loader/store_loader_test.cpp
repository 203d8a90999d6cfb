// A Loader over a FeatureStore, and one without features.
#include "runtime/arrays.h"
#include "support/graphs.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

class StoreLoader : public testing::Test {
 protected:
  static constexpr int64_t kNodes = 1500;
  static constexpr int64_t kEdges = 9000;
  using Names = std::vector<std::string>;

  FeatureStore make_store(bool direct_io = true) {
    const auto stored = [&](const char* name) {
      return DiskFeature::open(folder_.save(tables_.at(name)),
                               {.direct_io = direct_io, .updates = folder_ / (std::to_string(++stores_) + name)});
    };
    FeatureStoreOptions options{.host_cache = "20%"};
    if (target().on_device()) options.gpu_cache = "10%";
    return FeatureStore({{{Domain::kNode, "", "x"}, stored("x")},
                         {{Domain::kNode, "", "year"}, MemoryFeature::create(tables_.at("year"))},
                         {{Domain::kEdge, "", "w"}, stored("w")},
                         {{Domain::kEdge, "", "kind"}, stored("kind")},
                         {{Domain::kNode, "author", "x"}, MemoryFeature::create(make_table({3, 2}))}},
                        options);
  }

  static Array array_of(const FeatureRows& rows) {
    return rows.lease.num_rows() > 0 ? rows.lease.gather() : rows.array;
  }

  /// An edge's number must be that of the pair of nodes which the block gives it.
  void expect_rows_of_files(const Batch& batch, size_t node_names, size_t edge_names) const {
    const Ids nodes = ids_of(batch.input_nodes);
    ASSERT_EQ(batch.node_features.size(), node_names);
    for (const auto& [name, rows] : batch.node_features) EXPECT_TRUE(are_rows(array_of(rows), tables_.at(name), nodes));
    ASSERT_EQ(batch.edge_features.size(), batch.blocks.size());
    for (size_t layer = 0; layer < batch.blocks.size(); ++layer) {
      ASSERT_EQ(batch.edge_features[layer].size(), edge_names);
      if (edge_names == 0) continue;
      const Ids edges = ids_of(batch.edge_ids[layer]);
      const Ids indptr = ids_of(batch.blocks[layer].indptr());
      const Ids sources = ids_of(batch.blocks[layer].indices());
      for (size_t node = 0; node + 1 < indptr.size(); ++node) {
        for (int64_t at = indptr[node]; at < indptr[node + 1]; ++at)
          ASSERT_EQ(std::pair(src_[edges[at]], dst_[edges[at]]), std::pair(nodes[sources[at]], nodes[node]));
      }
      for (const auto& [name, rows] : batch.edge_features[layer])
        EXPECT_TRUE(are_rows(array_of(rows), tables_.at(name), edges));
    }
  }

  TempFolder folder_;
  int stores_ = 0;
  const Ids src_ = random_ids(kEdges, kNodes, 1);
  const Ids dst_ = random_ids(kEdges, kNodes, 2);
  const Graph graph_ = graph_of(src_, dst_, kNodes, kInt32);
  const std::map<std::string, Array> tables_{{"x", make_table({kNodes, 64}, kFloat32, 1)},
                                             {"year", make_table({kNodes}, kInt32, 2)},
                                             {"w", make_table({kEdges, 32}, kFloat32, 3)},
                                             {"kind", make_table({kEdges, 3}, kUInt8, 4)}};
  const FeatureStore store_ = make_store();
};

TEST_F(StoreLoader, NodeAndEdgeRowsEqualTheFilesWhereverTheGraphLies) {
  for (const Graph& graph : {graph_, graph_.to(target())}) {
    for (const bool gather : {false, true}) {
      int64_t batches = 0;
      for (const Batch& batch :
           Loader(graph, store_, ids_from(0, 50), {.fanouts = {3, 2}, .batch_size = 20, .gather = gather})) {
        expect_rows_of_files(batch, 2, 2);
        EXPECT_EQ(batch.input_nodes.placement(), target());
        ++batches;
      }
      EXPECT_EQ(batches, 3);
    }
  }
}

TEST_F(StoreLoader, ReadsOnlyWhatIsNamed) {
  for (const Batch& batch : Loader(graph_, store_, Ids{4, 5}, {.fanouts = {3}, .node_features = Names{"year"}}))
    expect_rows_of_files(batch, 1, 0);
  for (const Batch& batch : Loader(graph_, store_, Ids{4, 5}, {.fanouts = {3}, .edge_features = Names{"w", "w"}}))
    expect_rows_of_files(batch, 0, 1);
  EXPECT_EQ(store_.at({Domain::kNode, "", "x"})->stats().tiers.back().hits, 0);
}

TEST_F(StoreLoader, RowsOfTheHostAndOfADeviceShareABatch) {
  const FeatureStore mixed({{{Domain::kNode, "", "x"}, MemoryFeature::create(tables_.at("x"))},
                            {{Domain::kEdge, "", "w"}, MemoryFeature::create(tables_.at("w").to(target()))}});
  for (const Graph& graph : {graph_, graph_.to(target())}) {
    for (const Batch& batch : Loader(graph, mixed, Ids{4, 5}, {.fanouts = {3, 3}})) {
      expect_rows_of_files(batch, 1, 1);
      EXPECT_FALSE(batch.node_features.at("x").lease.placement().on_device());
    }
  }
}

TEST_F(StoreLoader, EveryFeatureIsRefreshedAfterUpdates) {
  for (const bool gather : {false, true}) {
    Loader loader(graph_.to(target()), store_, ids_from(0, 40), {.fanouts = {3, 2}, .batch_size = 8, .gather = gather});
    uint64_t seed = gather ? 100 : 10;
    for (const Batch& batch : loader) {
      expect_rows_of_files(batch, 2, 2);
      for (const auto& [domain, name] : {std::pair{Domain::kNode, "x"}, {Domain::kEdge, "w"}}) {
        const Array& table = tables_.at(name);
        const Ids ids = random_ids(300, table.shape()[0], ++seed);
        const Array values = make_table({300, table.shape()[1]}, kFloat32, seed);
        static_cast<void>(store_.at({domain, "", name})->update_async(ids, values));
        apply_to(table, ids, values);
      }
    }
    EXPECT_GT(loader.stats().refreshed_rows, 0);
  }
}

TEST_F(StoreLoader, NodesAndEdgesAreBothAnnounced) {
  const auto rows_from_disk = [&](std::optional<int64_t> lookahead) {
    const FeatureStore store = make_store(/*direct_io=*/false);  // A scan would trade hits for fewer reads.
    Loader loader(graph_, store, ids_from(0, 600), {.fanouts = {4, 4}, .batch_size = 4, .lookahead = lookahead});
    while (loader.next()) {
    }
    const Stats nodes = store.at({Domain::kNode, "", "x"})->stats();
    const Stats edges = store.at({Domain::kEdge, "", "w"})->stats();
    EXPECT_EQ(nodes.tiers[0].hint_errors + edges.tiers[0].hint_errors, 0);
    return std::pair(nodes.tiers.back().hits, edges.tiers.back().hits);
  };
  const auto [nodes, edges] = rows_from_disk(std::nullopt);
  const auto [nodes_without, edges_without] = rows_from_disk(0);
  EXPECT_LT(nodes, nodes_without * 95 / 100);
  EXPECT_LT(edges, edges_without * 98 / 100);
}

TEST_F(StoreLoader, WithoutFeaturesItGivesTheSameSamplesWhereTheGraphLies) {
  const LoaderOptions options{.fanouts = {3, 2}, .batch_size = 20, .labels = tables_.at("year"), .seed = 3};
  Loader with_rows(graph_, store_.at({Domain::kNode, "", "x"}), ids_from(0, 50), options);
  for (const Batch& batch : Loader(graph_.to(target()), ids_from(0, 50), options)) {
    EXPECT_EQ(flatten(batch), flatten(with_rows.next().value_or(Batch())));
    EXPECT_EQ(batch.input_nodes.placement(), target());
    EXPECT_TRUE(are_rows(batch.labels, tables_.at("year"), ids_of(batch.seeds)));
    EXPECT_EQ(batch.lease.num_rows(), 0);
  }
  EXPECT_FALSE(with_rows.next());
}

TEST_F(StoreLoader, RefusesNamesAndSizesThatDoNotFit) {
  const Ids seeds{0};
  EXPECT_RAISES(IndexError, Loader(graph_, store_, seeds, {.fanouts = {1}, .node_features = Names{"w"}}), "\"w\"",
                "\"x\"");
  EXPECT_RAISES(ValueError, Loader(graph_, seeds, {.fanouts = {1}, .node_features = Names{"x"}}), "FeatureStore");
  const auto nodes = MemoryFeature::create(tables_.at("x"));
  EXPECT_RAISES(ValueError, Loader(graph_, nodes, seeds, {.fanouts = {1}, .edge_features = Names{"w"}}),
                "FeatureStore");
  const FeatureStore too_short({{{Domain::kEdge, "", "w"}, nodes}});
  EXPECT_RAISES(ValueError, Loader(graph_, too_short, seeds, {.fanouts = {1}}), "9000 edges", "\"w\"", "1500 rows");
  const FeatureStore typed({{{Domain::kNode, "author", "x"}, nodes}});
  EXPECT_RAISES(ValueError, Loader(graph_, typed, seeds, {.fanouts = {1}}), "has a type");
}

}  // namespace
}  // namespace featcache::test
