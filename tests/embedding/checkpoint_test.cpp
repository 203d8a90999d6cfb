#include <set>

#include "support/graphs.h"
#include "support/training.h"

namespace featcache::test {
namespace {

namespace fs = std::filesystem;

using Checkpoints = StoredTraining;

std::vector<fs::path> table_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ".sst") files.push_back(entry.path());
  }
  return files;
}

TEST_F(Checkpoints, ARestoredRunRepeatsTheOriginalBitForBit) {
  for (const bool writes_back : {true, false}) {
    updates_ = folder_.new_path("");
    const fs::path early = folder_.new_path("");
    const fs::path late = folder_.new_path("");
    TrainingRun run = writes_back ? open_run() : TrainingRun(HostCache::create(open_disk(), "50%"));
    run.step_up_to(2);
    save_checkpoint(*run.table, early);
    run.step_up_to(12);
    save_checkpoint(*run.table, late);
    for (const auto& [checkpoint, steps] : {std::pair(early, 2), {late, 12}, {early, 2}}) {
      run.step_up_to(20);
      ASSERT_TRUE(run.is_at(20));
      restore_checkpoint(*run.table, checkpoint);
      ASSERT_TRUE(run.is_at(steps));
    }
  }
  EXPECT_TRUE(open_run().is_at(2));
}

TEST_F(Checkpoints, TheyCoverStateThatIsNotOpenAndRestoreIntoANewFolder) {
  save_checkpoint(*open_disk(), folder_ / "start");
  open_run().step_up_to(5);
  save_checkpoint(*open_disk(), folder_ / "five");
  restore_checkpoint(*open_disk(), folder_ / "start");
  EXPECT_TRUE(open_run().is_at(0));
  fs::remove_all(updates_);
  restore_checkpoint(*open_disk(), folder_ / "five");
  EXPECT_TRUE(open_run().is_at(5));
  const auto served = DiskFeature::open(file_, {.updates = folder_ / "five", .read_only = true});
  EXPECT_TRUE(TrainingRun::expected(5).starts_with(bytes_of(served->read())));
}

TEST_F(Checkpoints, TheyShareTheFilesThatHaveNotChanged) {
  TrainingRun run = open_run();
  run.step_up_to(20);
  save_checkpoint(*run.table, folder_ / "first");
  run.step();
  save_checkpoint(*run.table, folder_ / "second");
  const std::vector<fs::path> first = table_files_in(folder_ / "first");
  ASSERT_EQ(first.size(), 2);
  for (const fs::path& file : first)
    EXPECT_TRUE(fs::equivalent(file, folder_ / "second" / fs::relative(file, folder_ / "first")));
}

TEST_F(Checkpoints, APackedLoaderDoesNotServeRowsThatARestoreHasUndone) {
  const auto table = TrainingRun::with_write_back(open_disk());
  save_checkpoint(*table, folder_ / "start");
  table->update(make_table({kTrainedRows, kTrainedWidth}));
  Loader loader(skewed_graph(kTrainedRows, 6000), table, ids_from(0, 200),
                {.fanouts = {5}, .batch_size = 10, .packed = folder_ / "packed"});
  ASSERT_TRUE(loader.next());
  restore_checkpoint(*table, folder_ / "start");
  while (const std::optional<Batch> batch = loader.next())
    ASSERT_TRUE(are_rows(batch->lease, untrained_rows(), ids_of(batch->input_nodes)));
}

TEST_F(Checkpoints, OneThatCannotBeRestoredChangesNothing) {
  TrainingRun run = open_run();
  run.step_up_to(3);
  save_checkpoint(*run.table, folder_ / "saved");
  run.step_up_to(6);
  const auto restore = [&](const std::string& name) { restore_checkpoint(*run.table, folder_ / name); };
  EXPECT_RAISES(IoError, save_checkpoint(*run.table, folder_ / "saved"), "exists");
  EXPECT_RAISES(IoError, restore("none"), "may have been pruned");
  EXPECT_RAISES(IoError, restore("updates"), "no checkpoint.json");
  const auto other =
      DiskFeature::open(folder_.save(make_table({kTrainedRows, kTrainedWidth})), {.updates = folder_ / "u"});
  save_checkpoint(*other, folder_ / "other");
  EXPECT_RAISES(ValueError, restore("other"), "another table");
  write_file(folder_ / "other/checkpoint.json", R"({"format": "featcache-checkpoint", "version": 2})");
  EXPECT_RAISES(IoError, restore("other"), "version");
  fs::remove(table_files_in(folder_ / "saved/adam").at(0));
  EXPECT_RAISES(IoError, restore("saved"), "saved/adam");
  fs::remove_all(folder_ / "saved/adam");
  EXPECT_RAISES(IoError, restore("saved"), "damaged", "[adam]");
  const auto state = run.optimizer.state(0);
  EXPECT_RAISES(ValueError, restore_checkpoint(*state, folder_ / "saved"), "through its table");
  EXPECT_RAISES(ValueError, KvFeature::erase(*state, Ids{1}), "through its table");
  EXPECT_TRUE(run.is_at(6));
  EXPECT_RAISES(ValueError, save_checkpoint(*MemoryFeature::create(Ids{1}), folder_ / "x"), "in memory");

  run.table->flush();
  faults_.free_bytes = 0;
  EXPECT_RAISES(IoError, save_checkpoint(*run.table, folder_ / "full/one"), "space");
  faults_.free_bytes = FileFaults::kEndless;
  EXPECT_TRUE(fs::is_empty(folder_ / "full"));
}

TEST_F(Checkpoints, PruningKeepsTheNewestOfEachTableAndAllElse) {
  TrainingRun run = open_run();
  save_checkpoint(*KvFeature::open(folder_ / "keys", {Shape{}, kFloat32}), folder_ / "all/keys");
  for (const char* name : {"c", "b", "a"}) {
    run.step();
    save_checkpoint(*run.table, folder_ / "all" / name);
  }
  fs::create_directories(folder_ / "all/killed.featcache-unfinished/rocksdb");
  fs::create_directory(folder_ / "all/notes");
  prune_checkpoints(folder_ / "all", 2);
  std::set<fs::path> left;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "all")) left.insert(entry.path().filename());
  EXPECT_EQ(left, (std::set<fs::path>{"a", "b", "keys", "notes"}));
  restore_checkpoint(*run.table, folder_ / "all/b/");
  prune_checkpoints(folder_ / "all", 0);
  EXPECT_TRUE(run.is_at(2));
  EXPECT_RAISES(ValueError, prune_checkpoints(folder_ / "all", -1), "-1");
  EXPECT_RAISES(IoError, prune_checkpoints(folder_ / "none", 1), "none");
}

}  // namespace
}  // namespace featcache::test
