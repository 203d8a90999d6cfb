#include <algorithm>
#include <fstream>
#include <numeric>

#include "dataset/generate.h"
#include "dataset/import/import.h"
#include "formats/npy.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"
#include "support/graphs.h"

namespace featcache::test {
namespace {

namespace fs = std::filesystem;

class Datasets : public testing::Test {
 protected:
  Datasets() { options_.edges = folder_.save(reshaped(Ids{0, 1, 3, 1, /**/ 1, 0, 1, 1}, {2, 4})); }

  Dataset import() {
    import_dataset(out_, options_);
    options_.replace = true;
    return Dataset::open(out_);
  }
  static std::vector<Ids> sources_of(const Graph& graph) {
    return sources_by_node(graph, ids_from(0, graph.num_nodes()));
  }
  void replace_array(const char* name, const ArrayView& array) { fs::rename(folder_.save(array), out_ / name); }
  [[nodiscard]] int64_t entries() const { return std::distance(fs::directory_iterator(folder_ / "."), {}); }

  TempFolder folder_;
  const fs::path out_ = folder_ / "out";
  ImportOptions options_;
};

TEST_F(Datasets, ImportKeepsEveryPartAndRefersToTheFeatures) {
  const Array features = make_table({5, 3});
  const Array labels = make_table({5}, kInt64);
  options_.features = folder_ / "a \"quoted\" $name\n.npy";
  fs::rename(folder_.save(features), options_.features.path);
  options_.labels = folder_.save(labels);
  options_.splits["train"] = folder_.save(std::vector<uint8_t>{4, 2});
  options_.splits["test"] = folder_.save(relaid(std::vector<uint8_t>{0, 1, 0, 1, 0}, 0, kBool, {5}, {}));
  const Dataset data = import();
  EXPECT_EQ(sources_of(data.graph), (std::vector<Ids>{{1}, {0, 3, 1}, {}, {}, {}}));
  EXPECT_EQ(data.graph.indices().dtype(), kInt32);
  EXPECT_TRUE(fs::equivalent(data.features_path, options_.features.path));
  EXPECT_TRUE(are_rows(data.features->read(), features, ids_from(0, 5)));
  EXPECT_EQ(bytes_of(*data.labels), bytes_of(labels));
  EXPECT_EQ(ids_of(data.train), (Ids{4, 2}));
  EXPECT_EQ(ids_of(data.valid), Ids{});
  EXPECT_EQ(ids_of(data.test), (Ids{1, 3}));
}

TEST_F(Datasets, EdgesKeepTheirNumbersInTheImportedFile) {
  const SampleOptions with_ids{{-1}, 0, {.weights = std::vector<float>{1, 1, 0, 1}, .edge_ids = true}};
  EXPECT_EQ(ids_of(sample(import().graph, Ids{0, 1}, with_ids).edge_ids[0]), (Ids{1, 0, 3}));
  replace_array("edge_ids.npy", Ids{1, 0, 2, 4});
  EXPECT_RAISES(IndexError, sample(Dataset::open(out_).graph, Ids{0}, with_ids), "edge id 4");
  replace_array("edge_ids.npy", Ids{1, 0, 2});
  EXPECT_RAISES(IoError, Dataset::open(out_), "damaged", "3 edge ids");
}

TEST_F(Datasets, WithEdgesAloneEveryNodeIsASeed) {
  const Dataset data = import();
  EXPECT_EQ(ids_of(data.train), ids_from(0, 4));
  EXPECT_FALSE(data.features || data.labels);
}

TEST_F(Datasets, UndirectedAddsTheReversesThatAreMissing) {
  options_.undirected = true;
  EXPECT_EQ(sources_of(import().graph), (std::vector<Ids>{{1}, {0, 1, 3}, {}, {1}}));
}

TEST_F(Datasets, ImportTakesEdgeListsAndConvertsUnusualFiles) {
  options_.edges = folder_.save(reshaped(std::vector<int16_t>{0, 1, 1, 0, 1, 1}, {3, 2}));
  options_.features = folder_ / "fortran.npy";
  write_file(options_.features.path, npy_bytes("{'descr': '>f2', 'fortran_order': True, 'shape': (2, 2)}", "aAcCbBdD"));
  const Dataset data = import();
  EXPECT_EQ(sources_of(data.graph), (std::vector<Ids>{{1}, {0, 1}}));
  EXPECT_EQ(bytes_of(data.features->read()), "AaBbCcDd");
}

TEST_F(Datasets, ABadInputIsNamedAndLeavesNothingBehind) {
  const ImportOptions good = options_;
  const auto expect_refused = [&](Source& input, const Array& contents, std::vector<std::string> parts) {
    input = folder_.save(contents);
    parts.push_back(input.path);
    const int64_t before = entries();
    EXPECT_TRUE(raises<Error>(parts, [&] { return import_dataset(out_, options_); }));
    EXPECT_EQ(entries(), before);
    options_ = good;
  };
  expect_refused(options_.edges, reshaped(Ids{0, -7}, {2, 1}), {"-7"});
  expect_refused(options_.edges, reshaped(std::vector<uint64_t>{0, UINT64_MAX}, {2, 1}), {"18446744073709551615"});
  expect_refused(options_.edges, make_table({2, 3}), {"float32", "integers"});
  expect_refused(options_.edges, reshaped(ids_from(0, 9), {3, 3}), {"(3, 3)", "(2, E)"});
  expect_refused(options_.splits["train"], Ids{4}, {"id 4", "4 nodes"});
  expect_refused(options_.splits["valid"], make_table({3}, kBool), {"3 entries", "4 nodes"});
  options_.features = folder_.save(make_table({5, 2}));
  expect_refused(options_.labels, make_table({4}), {"4 rows", "5 nodes"});
  options_.features = folder_.save(make_table({3, 2}));
  EXPECT_RAISES(IndexError, import(), "id 3", "3 nodes");
}

TEST_F(Datasets, OnlyADatasetIsReplacedAndOnlyWhenNothingWouldBeLost) {
  options_.labels = folder_.save(Ids{5, 6, 7, 8});
  import();
  options_.replace = false;
  EXPECT_RAISES(IoError, import(), "--force");
  options_.replace = true;
  write_file(out_ / "notes.txt", "mine");
  EXPECT_RAISES(IoError, import(), "notes.txt");
  fs::remove(out_ / "notes.txt");
  options_.features = out_ / "labels.npy";
  EXPECT_RAISES(IoError, import(), "holds the input");
  options_.features = {};
  options_.splits["train"] = folder_.save(Ids{99});
  EXPECT_RAISES(IndexError, import(), "99");
  EXPECT_EQ(ids_of(*Dataset::open(out_).labels), (Ids{5, 6, 7, 8}));

  options_.splits.clear();
  options_.labels = {};
  const int64_t before = entries();
  EXPECT_FALSE(import().labels);
  EXPECT_EQ(entries(), before);
  EXPECT_RAISES(IoError, import_dataset(folder_ / ".", options_), "not a dataset");
  EXPECT_RAISES(IoError, import_dataset(options_.edges.path, options_), "not a folder");
}

TEST_F(Datasets, OpensFormatVersionOneAndExplainsAnyOtherManifest) {
  import();
  const auto open_with = [&](const std::string& manifest) {
    write_file(out_ / "featcache.json", manifest);
    return Dataset::open(out_);
  };
  const std::string start = R"({"format": "featcache-dataset", "num_nodes": 4, "num_edges": 4, "version": )";
  const std::string files = R"(, "files": {"indptr": "indptr.npy", "indices": "indices.npy"}})";
  EXPECT_EQ(open_with(start + "1" + files).graph.num_edges(), 4);
  EXPECT_RAISES(IoError, open_with(start + "3" + files), "version 3", "newer");
  const std::string texts[] = {
      "", "[]", start + "1", start + "1}", start + "1.5" + files, start + R"(1, "files": {"indptr": 3}})"};
  for (const std::string& damaged : texts) {
    EXPECT_RAISES(IoError, open_with(damaged), "featcache.json is damaged") << damaged;
  }
  EXPECT_RAISES(IoError, Dataset::open(folder_ / "."), "no featcache.json");
  EXPECT_RAISES(IoError, Dataset::open(folder_ / "absent"), "absent", "No such file");
}

TEST_F(Datasets, ADamagedGraphIsFoundWhenItIsTouched) {
  import();
  const Array rows = make_table({4, 2});
  replace_array("indices.npy", std::vector<int32_t>{1, 0, 9, 1});
  Graph graph = Dataset::open(out_).graph;
  EXPECT_EQ(sample(graph, Ids{0}, {{-1}}).input_nodes.size(), 2);
  EXPECT_RAISES(IndexError, sample(graph, Ids{1}, {{5}}), "source node 9");
  EXPECT_RAISES(IndexError, spmm(graph, rows), "source node 9");

  replace_array("indptr.npy", Ids{0, -5, 77, 4, 4});
  graph = Dataset::open(out_).graph;
  for (const int64_t seed : {0, 1, 2}) EXPECT_RAISES(ValueError, sample(graph, Ids{seed}, {{5}}), "indptr");
  EXPECT_RAISES(ValueError, spmm(graph, rows), "indptr");
  replace_array("indptr.npy", Ids{0, 1, 4});
  EXPECT_RAISES(IoError, Dataset::open(out_), "damaged", "2 nodes");
}

TEST_F(Datasets, LaborChecksAMappedGraphsSourcesAsItDrawsThem) {
  EXPECT_RAISES(IndexError, sample(unchecked_graph(Ids{0, 2}, Ids{7, 7}), Ids{0}, {{1}, 0, {.labor = true}}),
                "source node 7");
}

TEST_F(Datasets, SamplesPastTwoToThe31EdgesWithInt32Ids) {
  constexpr int64_t kHubDegree = (int64_t{1} << 31) + 10;
  const fs::path path = folder_ / "sparse.npy";
  create_npy(path, {kHubDegree + 2}, kInt32);
  fs::resize_file(path, 4096 + 4 * kHubDegree);
  std::ofstream(path, std::ios::app) << bytes_of(std::vector<int32_t>{2, 1});
  const Graph graph = unchecked_graph(Ids{0, kHubDegree, kHubDegree + 2, kHubDegree + 2}, load_npy(path));
  // Work that grew with the degree would read 8 GiB here.
  for (const int64_t fanout : {3, 70}) {
    const Sample result = sample(graph, Ids{1, 0}, {{fanout}});
    EXPECT_EQ(sources_by_node(result.blocks[0], ids_of(result.input_nodes)),
              (std::vector<Ids>{{2, 1}, Ids(fanout, 0)}));
  }
  for (const bool labor : {false, true}) {
    const Sample result = sample(graph, Ids{1}, {{40}, 0, {.replace = true, .labor = labor, .edge_ids = true}});
    EXPECT_THAT(ids_of(result.edge_ids[0]), testing::Each(testing::AnyOf(kHubDegree, kHubDegree + 1)));
    EXPECT_THAT(ids_of(result.input_nodes), testing::ElementsAre(1, 2));
  }
}

TEST_F(Datasets, GenerateMakesARepeatablePowerLawGraph) {
  const GenerateOptions options{.nodes = 10'000, .width = 3, .seed = 4};
  generate_dataset(out_, options);
  generate_dataset(folder_ / "again", options);
  for (const char* name : {"indices.npy", "features.npy", "train.npy"})
    EXPECT_TRUE(read_file(out_ / name) == read_file(folder_ / "again" / name));

  const Dataset data = Dataset::open(out_);
  EXPECT_EQ(data.graph.num_edges(), 200'000);
  EXPECT_EQ(data.train.size(), 1000);
  Ids degrees = ids_of(data.graph.indptr());
  std::adjacent_difference(degrees.begin(), degrees.end(), degrees.begin());
  std::ranges::sort(degrees, std::greater());
  EXPECT_NEAR(std::accumulate(degrees.begin(), degrees.begin() + 100, 0.0) / 200'000, 0.27, 0.01);
  EXPECT_RAISES(ValueError, generate_dataset(folder_ / "bad", {.nodes = 5, .train_nodes = 6}), "training nodes");
}

}  // namespace
}  // namespace featcache::test
