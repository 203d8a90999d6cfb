// The example trainers, as a user runs them. Tests named Slow* run only under ./dev test --full.
#include "support/processes.h"
#include "support/tables.h"
#include "test_paths.h"

namespace featcache::test {
namespace {

namespace fs = std::filesystem;

class Trainers : public testing::Test {
 protected:
  static Outcome train(const char* program, const fs::path& data, std::vector<std::string> flags = {},
                       bool simulated = false) {
    flags.insert(flags.begin(), {example_program(program), data});
    return run_program(flags, {simulated ? "LD_PRELOAD=" SIMULATOR_PATH : "LD_PRELOAD="});
  }

  static double accuracy_of(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const std::string label = "mean test accuracy ";
    return std::stod(outcome.out.substr(outcome.out.find(label) + label.size()));
  }

  /// From .npy files, or from the TU layout.
  fs::path imported(const fs::path& source) {
    fs::path dataset = folder_ / ("imported " + source.filename().string());
    std::vector<std::string> command{FEATCACHE_PATH, "import", dataset};
    if (fs::exists(source / "edges.npy")) {
      for (const std::string part : {"edges", "features", "labels", "train", "valid", "test"})
        command.insert(command.end(), {"--" + part, source / (part + ".npy")});
    } else {
      command.insert(command.end(), {"--from", source});
    }
    EXPECT_EQ(run_program(command).status, 0);
    return dataset;
  }

  /// 200 nodes in two rings. A node's features give its ring away, except that every second node has none.
  fs::path two_rings() {
    Ids edges = ids_from(0, 200);
    Ids labels;
    std::vector<float> features(200 * 2);
    for (int64_t node = 0; node < 200; ++node) {
      edges.push_back(node / 100 * 100 + (node + 1) % 100);
      features[2 * node + labels.emplace_back(node / 100)] = static_cast<float>(node % 2);
    }
    const fs::path source = folder_ / "rings";
    fs::create_directory(source);
    fs::rename(folder_.save(reshaped(edges, {2, 200})), source / "edges.npy");
    fs::rename(folder_.save(reshaped(features, {200, 2})), source / "features.npy");
    fs::rename(folder_.save(labels), source / "labels.npy");
    for (const char* split : {"train.npy", "valid.npy", "test.npy"})
      fs::rename(folder_.save(ids_from(60, 80)), source / split);
    return imported(source);
  }

  /// 20 graphs of three nodes: paths in one class, and cycles in the other.
  fs::path paths_and_cycles() {
    std::string edges;
    std::string members;
    std::string classes;
    std::string kinds;
    for (int graph = 0; graph < 20; ++graph) {
      for (int node = 0; node < 3; ++node) {
        if (node < 2 + graph % 2)
          edges +=
              std::to_string(3 * graph + node + 1) + ", " + std::to_string(3 * graph + (node + 1) % 3 + 1) + "\r\n";
        members += std::to_string(graph + 1) + "\n";
        kinds += "4\n";
      }
      classes += graph % 2 == 0 ? "-1\n" : "1\n";
    }
    const fs::path source = folder_ / "TOY";
    fs::create_directory(source);
    write_file(source / "TOY_A.txt", edges);
    write_file(source / "TOY_graph_indicator.txt", members);
    write_file(source / "TOY_graph_labels.txt", classes);
    write_file(source / "TOY_node_labels.txt", kinds);
    return imported(source);
  }

  TempFolder folder_;
};

TEST_F(Trainers, LearnWhatOnlyTheEdgesShowOnTheCpuAndOnASimulatedGpu) {
  const fs::path rings = two_rings();
  const fs::path toy = paths_and_cycles();
  for (const bool on_gpu : {false, true}) {
    if (on_gpu && !fs::exists(SIMULATOR_PATH)) continue;
    const std::vector<std::string> flags{"--epochs", "60", "--device", on_gpu ? "cuda:0" : "cpu"};
    EXPECT_EQ(accuracy_of(train("gcn", rings, flags, on_gpu)), 100);
    const Outcome sage = train("graphsage", rings, flags, on_gpu);
    EXPECT_EQ(accuracy_of(sage), 100);
    EXPECT_THAT(sage.out, testing::ContainsRegex(on_gpu ? "gpu_cache: [1-9]" : "host_cache: [1-9]"));
    EXPECT_EQ(accuracy_of(train("classify_graphs", toy, flags, on_gpu)), 100);
  }
}

TEST_F(Trainers, ExplainBadInput) {
  const fs::path toy = paths_and_cycles();
  const auto expect_refusal = [&](const Outcome& outcome, const std::vector<std::string>& parts) {
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(mentions(outcome.err, parts));
  };
  expect_refusal(train("gcn", toy, {"--seeds"}), {"usage"});
  expect_refusal(train("gcn", toy, {"--seeds", "0"}), {"--seeds", "positive"});
  expect_refusal(train("graphsage", folder_ / "TOY"), {"featcache.json"});
  expect_refusal(train("graphsage", toy), {"a label per node"});
  expect_refusal(train("classify_graphs", two_rings()), {"several graphs"});
}

struct Target {
  const char* program;
  const char* dataset;
  double percent;
};

class SlowAccuracy : public Trainers, public testing::WithParamInterface<Target> {};

TEST_P(SlowAccuracy, IsReachedOnAverageOverFiveSeeds) {
  const fs::path source = real_data(GetParam().dataset);
  if (!fs::exists(source)) GTEST_SKIP() << "there is no " << source;
  EXPECT_GE(accuracy_of(train(GetParam().program, imported(source), {"--seeds", "5"})), GetParam().percent);
}

using SlowPacking = Trainers;

/// Three fifths of the nodes train. The published split has 60, whose one batch would be all that is ever seen.
TEST_F(SlowPacking, CostsGraphSageOnPubMedLessThanAPoint) {
  if (!fs::exists(real_data("pubmed"))) GTEST_SKIP() << "there is no PubMed";
  std::array<Ids, 2> splits;
  for (int64_t node = 0; node < 19'717; ++node) splits[node % 5 < 3 ? 0 : 1].push_back(node);
  const fs::path data = folder_ / "pubmed";
  std::vector<std::string> command{FEATCACHE_PATH,         "import", data, "--train", folder_.save(splits[0]), "--test",
                                   folder_.save(splits[1])};
  for (const std::string part : {"edges", "features", "labels"})
    command.insert(command.end(), {"--" + part, real_data("pubmed") / (part + ".npy")});
  ASSERT_EQ(run_program(command).status, 0);
  const double fresh = accuracy_of(train("graphsage", data, {"--seeds", "5", "--epochs", "4"}));
  EXPECT_GE(accuracy_of(train("graphsage", data, {"--seeds", "5", "--epochs", "4", "--packed", data / "packed"})),
            fresh - 1);
}

INSTANTIATE_TEST_SUITE_P(Slow, SlowAccuracy,
                         testing::Values(Target{"gcn", "cora", 80.5}, Target{"gcn", "pubmed", 78},
                                         Target{"graphsage", "cora", 78}, Target{"classify_graphs", "MUTAG", 80}),
                         [](const auto& target) {
                           return std::string(target.param.program) + "_on_" + target.param.dataset;
                         });

}  // namespace
}  // namespace featcache::test
