// The programs, as a user runs them.
#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "support/graphs.h"
#include "support/processes.h"
#include "test_paths.h"

namespace featcache::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Words = std::vector<std::string>;

const Words kSimulated{"LD_PRELOAD=" SIMULATOR_PATH};

bool have_simulator() { return fs::exists(SIMULATOR_PATH); }

Outcome run(const std::string& program, Words arguments, const Words& environment = {}) {
  arguments.insert(arguments.begin(), program);
  return run_program(arguments, environment);
}

Json json_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  return Json::parse(outcome.out);
}

void expect_one_message(const Outcome& outcome, int status, const Words& parts) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
  EXPECT_TRUE(mentions(outcome.err, parts));
}

/// Verifies through all tiers, each of which must have served rows.
void expect_verified(const fs::path& dataset, bool on_gpu) {
  const char* device = on_gpu ? "cuda:0" : "cpu";
  const Json report =
      json_of(run(BENCH_PATH, {dataset, "--verify", "--json", "--device", device}, on_gpu ? kSimulated : Words{}));
  EXPECT_EQ(report["device"], device);
  EXPECT_EQ(report["verified"], true);
  Words tiers;
  for (const Json& tier : report["tiers"]) {
    tiers.push_back(tier["name"]);
    EXPECT_GT(tier["hits"], 0) << tier["name"];
  }
  EXPECT_EQ(tiers, (on_gpu ? Words{"gpu_cache", "host_cache", "disk"} : Words{"host_cache", "disk"}));
}

class Programs : public testing::Test {
 protected:
  Programs() { EXPECT_EQ(run(FEATCACHE_PATH, {"generate", data_, "--nodes", "3000", "--width", "12"}).status, 0); }

  TempFolder folder_;
  const fs::path data_ = folder_ / "a \"data\" set\xff";
};

TEST_F(Programs, InfoDescribesADataset) {
  const Json info = json_of(run(FEATCACHE_PATH, {"info", data_, "--json"}));
  EXPECT_EQ(info["num_nodes"], 3000);
  EXPECT_EQ(info["num_edges"], 60'000);
  EXPECT_EQ(info["features"]["shape"], (Json{3000, 12}));
  EXPECT_TRUE(mentions(info["features"]["path"], {"a \"data\" set"}));
  EXPECT_TRUE(
      mentions(run(FEATCACHE_PATH, {"info", data_}).out, {"3,000", "60,000", "(3000, 12) float32", "300 train"}));
}

TEST_F(Programs, BenchReportsWhatItDid) {
  const Words arguments{data_, "--device=cpu", "--json", "--epochs",     "2",    "--batch-size", "64", "--batches",
                        "3",   "--fanouts",    "-1,2",   "--io-backend", "pread"};
  const Json report = json_of(run(BENCH_PATH, arguments));
  EXPECT_EQ(report["verified"], false);
  EXPECT_EQ(report["io_backend"], "pread");
  EXPECT_GT(report["peak_rss_bytes"], 1 << 20);
  const Json& epochs = report["epochs"];
  ASSERT_EQ(epochs.size(), 2);
  EXPECT_EQ(epochs[1]["batches"], 3);
  EXPECT_GT(epochs[1]["seconds"], 0);
  EXPECT_GT(epochs[1]["disk_bytes"], 0);
  EXPECT_NE(epochs[0]["rows"], epochs[1]["rows"]);
  const Json& cache = report["tiers"][0];
  EXPECT_EQ(cache["hits"].get<int>() + cache["misses"].get<int>(),
            epochs[0]["rows"].get<int>() + epochs[1]["rows"].get<int>());
  EXPECT_TRUE(mentions(run(BENCH_PATH, {data_, "--device", "cpu", "--verify"}).out,
                       {"host_cache", "hit rate", "aggregate", "Verified"}));
}

TEST_F(Programs, BenchReadsFewerRowsWithLaborAndMissesFewerWithADependency) {
  const auto cache_after = [&](Words flags) {
    flags.insert(flags.end(),
                 {data_, "--device=cpu", "--json", "--verify", "--batch-size", "16", "--host-cache", "25%"});
    const Json cache = json_of(run(BENCH_PATH, flags))["tiers"][0];
    return std::pair(cache["hits"].get<int>() + cache["misses"].get<int>(), cache["misses"].get<int>());
  };
  const auto labor = cache_after({"--labor", "1"});
  EXPECT_LT(labor.first, cache_after({}).first * 0.95);
  EXPECT_LT(cache_after({"--labor", "1000"}).second, labor.second * 0.9);
}

TEST_F(Programs, BenchMissesLessWithLookaheadAndAfterAWarmStart) {
  ASSERT_EQ(run(FEATCACHE_PATH, {"generate", folder_ / "wide", "--nodes", "6000"}).status, 0);
  const auto report = [&](Words flags) {
    flags.insert(flags.end(), {folder_ / "wide", "--device=cpu", "--json", "--verify", "--batch-size=4",
                               "--fanouts=4,4", "--epochs=1"});
    return json_of(run(BENCH_PATH, flags));
  };
  const auto misses = [&](const Words& flags) { return report(flags)["epochs"][0]["misses"].get<int>(); };
  EXPECT_LT(misses({"--no-sweeps"}), misses({"--lookahead=0"}) * 0.95);
  EXPECT_LT(misses({"--host-cache=50%", "--lookahead=0", "--warm-start"}),
            misses({"--host-cache=50%", "--lookahead=0"}) * 0.8);
  const Json swept = report({});
  EXPECT_EQ(swept["tiers"][0]["swept_rows"] > 0, swept["direct_io"]);
  EXPECT_EQ(report({"--no-sweeps"})["tiers"][0]["swept_rows"], 0);
}

TEST_F(Programs, BenchPacksAndComparesWithTheSpeedFromMemory) {
  const auto bench = [&](Words flags) {
    flags.insert(flags.end(), {data_, "--device=cpu", "--verify", "--batch-size=16", "--fanouts=3"});
    return run(BENCH_PATH, flags);
  };
  const Words packed{"--packed", folder_ / "a", "--packed", folder_ / "b", "--distinct-epochs=2",
                     "--json",   "--compare"};
  const Outcome first = bench(packed);
  EXPECT_TRUE(mentions(first.err, {"packing", folder_ / "a", folder_ / "b"}));
  const Outcome second = bench(packed);
  EXPECT_EQ(second.err, "");
  const Json report = json_of(second);
  EXPECT_EQ(report["epochs"][2]["rows"], report["epochs"][0]["rows"]);
  EXPECT_GT(report["share_of_memory_speed"], 0);
  EXPECT_GT(report["epochs"][0]["disk_bytes_per_row_byte"], 0);

  const Json baseline = json_of(bench({"--in-memory", "--json"}));
  EXPECT_EQ(baseline["epochs"][0]["rows"], report["epochs"][0]["rows"]);
  EXPECT_EQ(baseline["epochs"][0]["disk_bytes"], 0);
  EXPECT_EQ(baseline["tiers"].size(), 1);
  EXPECT_TRUE(mentions(bench({"--compare"}).out,
                       {"of the speed from RAM", "per row byte", "was the limit", "What to try next"}));
  EXPECT_EQ(bench({"--packed", folder_ / "a", "--update-fraction=0.1"}).status, 0);
  EXPECT_EQ(bench({"--in-memory", "--update-fraction=0.1"}).status, 0);
  EXPECT_EQ(bench({"--in-memory", "--packed", folder_ / "a"}).status, 2);
  EXPECT_EQ(bench({"--distinct-epochs=2"}).status, 2);
}

TEST_F(Programs, BenchSweepsOverCacheSizes) {
  const Words arguments{data_, "--device=cpu", "--sweep", "--verify", "--batch-size=16", "--fanouts=3"};
  EXPECT_TRUE(mentions(run(BENCH_PATH, arguments).out, {"host cache", "hit rate", "rows/s", "100.0%"}));
  Words as_json = arguments;
  as_json.emplace_back("--json");
  const Json runs = json_of(run(BENCH_PATH, as_json))["runs"];
  ASSERT_EQ(runs.size(), 7);
  for (size_t i = 1; i < runs.size(); ++i) {
    EXPECT_EQ(runs[i]["epochs"].size(), 3);
    EXPECT_EQ(runs[i]["epochs"][2]["rows"], runs[0]["epochs"][2]["rows"]);
    EXPECT_LT(runs[i]["epochs"][2]["misses"], runs[i - 1]["epochs"][2]["misses"]);
  }
  EXPECT_GE(runs.back()["tiers"][0]["capacity_rows"], 3000);
}

TEST_F(Programs, BenchWritesATimelineAndOverwritesNothing) {
  const Words arguments{data_, "--device=cpu", "--epochs=1", "--batch-size=100", "--trace", folder_ / "trace.json"};
  EXPECT_EQ(run(BENCH_PATH, arguments).status, 0);
  const std::string text = read_file(folder_ / "trace.json");
  const Json trace = Json::parse(text);
  std::map<std::string, int> counts;
  for (const Json& event : trace["traceEvents"]) {
    ++counts[event["name"].get<std::string>() + "/" + event["ph"].get<std::string>()];
    EXPECT_GE(event.value("dur", 0.0), 0);
  }
  for (const char* kind : {"sample/X", "aggregate/X", "read from the disk/b", "read from the disk/e"})
    EXPECT_EQ(counts[kind], 3) << kind;
  expect_one_message(run(BENCH_PATH, arguments), 1, {"trace.json exists"});
  EXPECT_EQ(read_file(folder_ / "trace.json"), text);
}

TEST_F(Programs, BenchWithoutADatasetGeneratesOneAndLeavesNothingBehind) {
  fs::create_directory(folder_ / "tmp");
  const Outcome outcome = run(BENCH_PATH, {"--batches", "2", "--epochs", "1", "--verify", "--json"},
                              {"TMPDIR=" + (folder_ / "tmp").string()});
  EXPECT_EQ(json_of(outcome)["verified"], true);
  EXPECT_TRUE(fs::is_empty(folder_ / "tmp"));
}

TEST_F(Programs, BenchVerifiesOnTheCpu) { expect_verified(data_, false); }

TEST_F(Programs, BenchVerifiesOnASimulatedGpuAndSaysThatItIsOne) {
  if (!have_simulator()) GTEST_SKIP() << "ptxsim was not built";
  expect_verified(data_, true);
  EXPECT_TRUE(
      mentions(run(BENCH_PATH, {data_, "--epochs", "1"}, kSimulated).out, {"cuda:0", "simulated", "gpu_cache"}));
}

TEST_F(Programs, TheExampleRuns) {
  EXPECT_TRUE(mentions(run(example_program("aggregate"), {data_}).out, {"300 seeds", "host_cache: "}));
  if (have_simulator()) {
    EXPECT_TRUE(
        mentions(run(example_program("aggregate"), {data_}, kSimulated).out, {"means on cuda:0", "gpu_cache: "}));
  }
}

TEST_F(Programs, TheEmbeddingExampleLearnsThroughEveryTierAndResumes) {
  if (!have_simulator()) GTEST_SKIP() << "the simulator was not built";
  const auto loss_at = [](const std::string& out, const std::string& step) {
    const std::string label = "step " + step + " loss ";
    return std::stod(out.substr(out.find(label) + label.size()));
  };
  const fs::path trainer = example_program("train_embedding");
  const Outcome first = run(trainer, {folder_ / "users"}, kSimulated);
  ASSERT_EQ(first.status, 0) << first.err;
  EXPECT_LT(loss_at(first.out, "60"), loss_at(first.out, "0") / 4);
  for (const char* tier : {"gpu_cache", "host_cache", "kv"})
    EXPECT_THAT(first.out, testing::ContainsRegex(std::string(tier) + ": [1-9]"));
  EXPECT_LT(loss_at(run(trainer, {folder_ / "users"}, kSimulated).out, "0"), loss_at(first.out, "60"));
}

TEST_F(Programs, BenchVerifiesUpdatesAndLeavesNothingBehind) {
  const std::string features = read_file(data_ / "features.npy");
  const fs::path scratch = folder_ / "scratch";
  fs::create_directory(scratch);
  for (const bool on_gpu : {false, true}) {
    if (on_gpu && !have_simulator()) continue;
    Words environment = on_gpu ? kSimulated : Words{};
    environment.push_back("TMPDIR=" + scratch.string());
    const Json report = json_of(run(BENCH_PATH,
                                    {data_, "--update-fraction", "0.25", "--batch-size", "50", "--verify", "--json",
                                     "--device", on_gpu ? "cuda:0" : "cpu"},
                                    environment));
    EXPECT_EQ(report["verified"], true);
    EXPECT_GT(report["key_lookups"], 0);
    for (const Json& epoch : report["epochs"])
      EXPECT_NEAR(epoch["updated_rows"].get<double>(), epoch["rows"].get<double>() / 4, epoch["batches"].get<double>());
  }
  EXPECT_TRUE(mentions(run(BENCH_PATH, {data_, "--update-fraction", "1", "--verify"}).out, {"read again", "Verified"}));
  EXPECT_TRUE(fs::is_empty(scratch));
  EXPECT_TRUE(read_file(data_ / "features.npy") == features);
  for (const char* bad : {"1.5", "-0.1", "nan", "10%", "0,1"})
    expect_one_message(run(BENCH_PATH, {"--update-fraction", bad}), 2, {"--update-fraction", bad, "0 to 1"});
}

TEST_F(Programs, CompactMergesUpdatesIntoANewFile) {
  const fs::path file = data_ / "features.npy";
  const Words arguments{"compact", file, folder_ / "updates", folder_ / "merged.npy"};
  const auto table = DiskFeature::open(file, {.updates = folder_ / "updates"});
  table->update(Ids{5, 2999}, make_table({2, 12}));
  const Array expected = table->read();
  expect_one_message(run(FEATCACHE_PATH, arguments), 1, {"open for writing"});
  table->close();
  EXPECT_TRUE(mentions(run(FEATCACHE_PATH, arguments).out, {"merged.npy", "3,000 rows, 2 of them updated"}));
  EXPECT_TRUE(are_rows(DiskFeature::open(folder_ / "merged.npy")->read(), expected, ids_from(0, 3000)));
  expect_one_message(run(FEATCACHE_PATH, arguments), 1, {"merged.npy exists"});

  ASSERT_EQ(run(FEATCACHE_PATH, {"compact", data_, folder_ / "updates", folder_ / "again.npy"}).status, 0);
  fs::rename(folder_ / "again.npy", file);
  fs::remove_all(folder_ / "updates");
  const Dataset compacted = Dataset::open(data_, {.updates = folder_ / "updates"});
  EXPECT_TRUE(are_rows(compacted.features->read(), expected, ids_from(0, 3000)));
}

TEST_F(Programs, BenchServesOtherDtypes) {
  const fs::path edges = folder_.save(reshaped(random_ids(4000, 300), {2, 2000}));
  for (const Array& features :
       {floats_as(random_values(300 * 9), kFloat16, {300, 9}), floats_as(random_values(300), kFloat64, {300}),
        make_table({300, 2, 5}), make_table({300, 7}, kUInt8)}) {
    ASSERT_EQ(run(FEATCACHE_PATH,
                  {"import", folder_ / "other", "--force", "--edges", edges, "--features", folder_.save(features)})
                  .status,
              0);
    EXPECT_EQ(json_of(run(BENCH_PATH, {folder_ / "other", "--verify", "--json"}))["verified"], true)
        << features.dtype().name();
  }
}

TEST_F(Programs, WithoutAGpuAutoSaysWhyAndCudaIsAnError) {
  const Words no_gpu{"CUDA_VISIBLE_DEVICES=", "LD_PRELOAD="};
  const Json report = json_of(run(BENCH_PATH, {data_, "--json"}, no_gpu));
  EXPECT_EQ(report["device"], "cpu");
  EXPECT_TRUE(mentions(report["notes"].at(0), {"Running on cpu: cannot use cuda:0: "}));
  expect_one_message(run(BENCH_PATH, {data_, "--device", "cuda:0"}, no_gpu), 1, {"cannot use cuda:0"});
}

TEST_F(Programs, BenchOnTheCpuNeedsNothingOfAGpuThatIsThere) {
  if (!have_simulator()) GTEST_SKIP() << "ptxsim was not built";
  const Json report =
      json_of(run(BENCH_PATH, {data_, "--json"}, {kSimulated[0], "PTXSIM_DEVICES=70", "PTXSIM_PINNED_MEMORY=1"}));
  EXPECT_EQ(report["device"], "cpu");
  EXPECT_TRUE(mentions(report["notes"].at(0), {"capability 7.0"}));
}

TEST_F(Programs, DoctorMeasuresTheFolderAndLeavesNothingBehind) {
  fs::create_directory(folder_ / "empty");
  const Json report = json_of(run(FEATCACHE_PATH, {"doctor", folder_ / "empty", "--json"}, {"CUDA_VISIBLE_DEVICES="}));
  EXPECT_GT(report["disk"]["reads_per_second"], 0);
  EXPECT_GT(report["disk"]["bytes_per_second"], 0);
  EXPECT_TRUE(mentions(report["problems"].at(0), {"cannot use cuda:0: ", "; "}));
  EXPECT_TRUE(fs::is_empty(folder_ / "empty"));
  expect_one_message(run(FEATCACHE_PATH, {"doctor", folder_ / "absent"}), 1, {"absent", "No such file"});
}

TEST_F(Programs, DoctorGivesTheCuresForARestrictedDisk) {
  EXPECT_TRUE(passes_in_child([&] {
    deny_system_call(SYS_io_uring_setup, EPERM);
    deny_system_call(SYS_fcntl, EINVAL, O_DIRECT);
    EXPECT_TRUE(mentions(run(FEATCACHE_PATH, {"doctor", data_}).out,
                         {"pread is used", "seccomp", "refuses O_DIRECT", "ext4", "small reads/s"}));
  }));
}

TEST_F(Programs, DoctorDiagnosesSimulatedMachines) {
  if (!have_simulator()) GTEST_SKIP() << "ptxsim was not built";
  const Json mixed = json_of(run(FEATCACHE_PATH, {"doctor", data_, "--json"},
                                 {kSimulated[0], "PTXSIM_DEVICES=130,70", "PTXSIM_PINNED_MEMORY=40M"}));
  EXPECT_EQ(mixed["devices"].at(0)["usable"], true);
  EXPECT_EQ(mixed["devices"].at(1)["usable"], false);
  EXPECT_EQ(mixed["memory"]["pinned_bytes"], 32 << 20);
  if (mixed["numa_nodes"].size() == 1) {
    EXPECT_EQ(mixed["numa_nodes"].at(0)["devices"], Json::array({"cuda:0", "cuda:1"}));
    EXPECT_FALSE(mixed["numa_nodes"].at(0)["cpus"].empty());
  }
  EXPECT_TRUE(mentions(mixed["problems"].dump(), {"cuda:1", "capability 7.0", "starts at sm_75", "cannot pin"}));
  const Outcome old = run(FEATCACHE_PATH, {"doctor", data_}, {kSimulated[0], "PTXSIM_DRIVER=12020"});
  EXPECT_TRUE(mentions(old.out, {"runtime 13.", "driver 12.2", "update the driver"}));
}

TEST_F(Programs, ABadFlagGivesOneMessage) {
  const std::pair<const char*, const char*> flags[] = {
      {"--batch-size", "0"},    {"--batch-size", "1e3"}, {"--epochs", "99999999999999999999"},
      {"--seed", "-1"},         {"--fanouts", "10,,10"}, {"--fanouts", "-2"},
      {"--host-cache", "lots"}, {"--gpu-cache", "-5%"},  {"--device", "tpu"},
      {"--device", "cuda:x"},   {"--policy", "best"},    {"--threads", "5000"},
      {"--merge-gap", "5%"},    {"--lookahead", "-1"},   {"--no-such-flag", "1"}};
  for (const auto& [flag, value] : flags)
    expect_one_message(run(BENCH_PATH, {data_, flag, value}), 2, {"featcache-bench: ", flag});
  expect_one_message(run(FEATCACHE_PATH, {"import", folder_ / "out"}), 2, {"--edges"});
  expect_one_message(run(FEATCACHE_PATH, {"frobnicate"}), 2, {"frobnicate"});
  EXPECT_EQ(run(FEATCACHE_PATH, {}).status, 2);
  EXPECT_TRUE(mentions(run(FEATCACHE_PATH, {"import", "--help"}).out, {"--undirected"}));
}

TEST_F(Programs, AMissingOrDamagedFileOrABadIdGivesOneMessage) {
  const auto expect_both_refuse = [&](const Words& parts) {
    expect_one_message(run(FEATCACHE_PATH, {"info", data_, "--check"}), 1, parts);
    expect_one_message(run(BENCH_PATH, {data_}), 1, parts);
  };
  expect_one_message(run(BENCH_PATH, {folder_ / "two\nlines"}), 1, {"two\\x0alines", "No such file"});
  fs::rename(folder_.save(std::vector<int32_t>(60'000, -4)), data_ / "indices.npy");
  expect_both_refuse({"damaged", "-4 is out of range", "3000 nodes"});
  Ids indptr(3001, -1);
  indptr.front() = 0;
  indptr.back() = 60'000;
  fs::rename(folder_.save(indptr), data_ / "indptr.npy");
  expect_both_refuse({"damaged", "indptr gives node"});
  fs::resize_file(data_ / "features.npy", 5000);
  expect_both_refuse({"features.npy", "148096", "5000"});
  fs::remove(data_ / "features.npy");
  expect_both_refuse({"features.npy", "No such file"});
  write_file(data_ / "featcache.json", "{");
  expect_both_refuse({"featcache.json is damaged"});
}

class RealGraph : public testing::TestWithParam<std::tuple<const char*, bool>> {};

TEST_P(RealGraph, IsImportedAndVerified) {
  const auto [name, on_gpu] = GetParam();
  const fs::path source = real_data(name);
  if (!fs::exists(source)) GTEST_SKIP() << "there is no " << source;
  if (on_gpu && !have_simulator()) GTEST_SKIP() << "ptxsim was not built";
  const TempFolder folder;
  Words arguments{"import", folder / name};
  for (const std::string part : {"edges", "features", "labels", "train", "valid", "test"}) {
    arguments.insert(arguments.end(), {"--" + part, source / (part + ".npy")});
  }
  ASSERT_EQ(run(FEATCACHE_PATH, arguments).status, 0);
  expect_verified(folder / name, on_gpu);
}

INSTANTIATE_TEST_SUITE_P(Citations, RealGraph, testing::Combine(testing::Values("cora", "pubmed"), testing::Bool()),
                         [](const auto& graph) {
                           return std::string(std::get<0>(graph.param)) +
                                  (std::get<1>(graph.param) ? "_on_ptxsim" : "_on_cpu");
                         });

}  // namespace
}  // namespace featcache::test
