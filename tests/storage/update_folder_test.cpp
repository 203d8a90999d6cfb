// A DiskFeature's update folder: whose it is, who may open it, and compacting it.
#include <fcntl.h>
#include <sys/syscall.h>

#include <map>

#include "runtime/arrays.h"
#include "storage/compact.h"
#include "support/processes.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

namespace fs = std::filesystem;

class UpdateFolders : public testing::Test {
 protected:
  UpdateFolders() {
    const Array values = make_table({std::ssize(updated_), 100}, kFloat32, 1);
    open()->update(updated_, values);
    apply_to(expected_, updated_, values);
  }

  std::shared_ptr<Feature> open(bool read_only = false) {
    return DiskFeature::open(file_, {.updates = updates_, .read_only = read_only});
  }

  testing::AssertionResult is_current(Feature& feature) {
    return are_rows(feature.read(), expected_, ids_from(0, 1000));
  }

  /// Every file's name and contents.
  static std::map<fs::path, std::string> snapshot(const fs::path& folder) {
    std::map<fs::path, std::string> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file()) files[entry.path()] = read_file(entry.path());
    }
    return files;
  }

  TempFolder folder_;
  const Array expected_ = make_table({1000, 100});
  const fs::path file_ = folder_.save(expected_);
  const std::string original_ = read_file(file_);
  const fs::path updates_ = folder_ / "nested" / "updates";
  const Ids updated_{0, 63, 64, 500, 999};
};

TEST_F(UpdateFolders, TheFileIsNeverWrittenAndWithoutAFolderItIsReadOnly) {
  EXPECT_TRUE(is_current(*open()));
  EXPECT_EQ(read_file(file_), original_);
  EXPECT_RAISES(ValueError, DiskFeature::open(file_)->update(expected_), "never written", "folder for updates");
}

TEST_F(UpdateFolders, OnlyUpdatedRowsAreLookedUpAndOnlyTheOthersReadFromTheFile) {
  const auto feature = open();
  EXPECT_TRUE(are_rows(feature->read(ids_from(100, 400)), expected_, ids_from(100, 400)));
  const TierStats before = feature->stats().tiers[0];
  EXPECT_EQ(before.key_lookups, 0);
  EXPECT_EQ(before.updated_rows, 5);
  EXPECT_TRUE(are_rows(feature->read(updated_), expected_, updated_));
  EXPECT_EQ(feature->stats().tiers[0].key_lookups, 5);
  EXPECT_EQ(feature->stats().tiers[0].disk_reads, before.disk_reads);
  feature->update(Ids{0, 1, 1}, make_table({3, 100}));
  EXPECT_EQ(feature->stats().tiers[0].updated_rows, 6);
}

TEST_F(UpdateFolders, ThePairCanBeMoved) {
  fs::copy_file(file_, folder_ / "moved.npy");
  fs::rename(updates_, folder_ / "moved");
  EXPECT_TRUE(is_current(*DiskFeature::open(folder_ / "moved.npy", {.updates = folder_ / "moved"})));
}

TEST_F(UpdateFolders, AnotherFileIsRefusedAndTheFolderLeftAsItWas) {
  const auto before = snapshot(updates_);
  const auto open_as = [&](const std::string& contents) {
    write_file(file_, contents);
    return open();
  };
  EXPECT_RAISES(ValueError, open_as(read_file(folder_.save(make_table({1001, 100})))), "another file", "(1000, 100)",
                "(1001, 100)");
  EXPECT_RAISES(ValueError, open_as(read_file(folder_.save(make_table({1000, 100}, kInt32)))), "float32", "int32");
  EXPECT_RAISES(ValueError, open_as(read_file(folder_.save(make_table({1000, 100}, kFloat32, 5)))), "other contents");
  EXPECT_RAISES(ValueError, open_as(original_ + "x"), "400128 bytes", "400129 bytes");
  for (const size_t at : {size_t{128}, original_.size() - 1}) {
    std::string changed = original_;
    changed[at] ^= 1;
    EXPECT_RAISES(ValueError, open_as(changed), "other contents");
  }
  EXPECT_RAISES(ValueError, KvFeature::open(updates_), "updates of a .npy file");
  EXPECT_TRUE(snapshot(updates_) == before);
  EXPECT_TRUE(is_current(*open_as(original_)));
}

TEST_F(UpdateFolders, AFolderOfSomethingElseIsRefusedAndLeftAsItWas) {
  const fs::path other = folder_ / "other";
  fs::create_directory(other);
  EXPECT_RAISES(IoError, DiskFeature::open(file_, {.updates = other, .read_only = true}), "no store.json");
  write_file(other / "notes.txt", "mine");
  EXPECT_RAISES(IoError, DiskFeature::open(file_, {.updates = other}), "not empty");
  EXPECT_EQ(snapshot(other).size(), 1);
  EXPECT_RAISES(IoError, DiskFeature::open(file_, {.updates = file_}), "not a folder");
  EXPECT_RAISES(IoError, DiskFeature::open(file_, {.updates = file_ / "below"}), "Not a directory");
}

TEST_F(UpdateFolders, ItsDescriptionHasAVersionAndIsChecked) {
  const fs::path path = updates_ / "store.json";
  const std::string text = read_file(path);
  const auto open_with = [&](const std::string& from, const std::string& to) {
    write_file(path, std::string(text).replace(text.find(from), from.size(), to));
    return open();
  };
  EXPECT_RAISES(IoError, open_with("\"version\": 1", "\"version\": 2"), "version 2", "newer");
  EXPECT_RAISES(IoError, open_with("featcache-updates", "other"), "store.json is damaged", "format");
  EXPECT_RAISES(IoError, open_with("\"float\"", "\"real\""), "store.json is damaged", "real");
  EXPECT_RAISES(IoError, open_with("    100\n", "    -100\n"), "store.json is damaged", "row_shape");
  EXPECT_RAISES(IoError, open_with("{", "["), "store.json is damaged");
  fs::remove(path);
  EXPECT_RAISES(IoError, open(), "holds updates", "store.json");
  write_file(path, text);
  EXPECT_TRUE(is_current(*open()));
}

TEST_F(UpdateFolders, HaveOneWriterOrManyReaders) {
  const auto writer = open();
  EXPECT_RAISES(IoError, open(), updates_.string(), "open already", "one writer");
  EXPECT_RAISES(IoError, open(true), updates_.string(), "open for writing");
  EXPECT_TRUE(passes_in_child([&] { EXPECT_RAISES(IoError, open(true), "open for writing"); }));
  HostCache::create(writer, "10%")->close();

  const auto before = snapshot(updates_);
  auto first = open(true);
  const auto second = open(true);
  EXPECT_TRUE(is_current(*first) && is_current(*second));
  EXPECT_RAISES(ValueError, first->update(expected_), "read-only");
  first->flush();
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_TRUE(is_current(*open(true)));
    EXPECT_RAISES(IoError, open(), "one writer");
  }));
  first.reset();
  EXPECT_RAISES(IoError, open(), "one writer");
  second->close();
  EXPECT_TRUE(snapshot(updates_) == before);
  EXPECT_TRUE(is_current(*open()));
}

TEST_F(UpdateFolders, AForkedChildCannotUseItsParentsNorHarmIt) {
  auto feature = open();
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_RAISES(Error, feature->read(Ids{1}), "DiskFeature with updates", "spawn");
    EXPECT_RAISES(Error, feature->update(expected_), "fork");
    EXPECT_RAISES(Error, feature->close(), "fork");
    EXPECT_RAISES(Error, KvFeature::open(folder_ / "kv", {Shape{1}, kFloat32}), "forked", "spawn");
    feature.reset();
  }));
  EXPECT_RAISES(IoError, open(), "one writer");
  feature->update(expected_);
  EXPECT_TRUE(is_current(*feature));
}

TEST_F(UpdateFolders, CompactingWritesTheMergedTableAndChangesNoInput) {
  const auto before = snapshot(updates_);
  std::vector<int64_t> progress;
  const CompactResult result =
      compact(file_, updates_, folder_ / "out.npy", [&](int64_t done, int64_t) { progress.push_back(done); });
  EXPECT_EQ(result.updated_rows, 5);
  EXPECT_EQ(progress.back(), 1000);
  EXPECT_TRUE(read_file(folder_ / "out.npy").substr(4096) == bytes_of(expected_));
  EXPECT_TRUE(is_current(*DiskFeature::open(folder_ / "out.npy")));
  EXPECT_EQ(read_file(file_), original_);
  EXPECT_TRUE(snapshot(updates_) == before);
}

TEST_F(UpdateFolders, EachCompactedFileIsAnotherFileAndKeepsTheTypeOfItsRecords) {
  const std::string fields =
      "{'descr': [('a}', '<f4'), ('b', '<i4', (99,))], 'fortran_order': False, 'shape': (1000,),";
  write_file(folder_ / "0.npy", npy_bytes(fields + " }\n", bytes_of(expected_), 3));
  const auto name = [&](int generation, const char* ending) { return folder_ / (std::to_string(generation) + ending); };
  for (int generation = 0; generation < 4; ++generation) {
    const auto table = DiskFeature::open(name(generation, ".npy"), {.updates = name(generation, "")});
    table->update(Ids{12}, make_table({1}, table->dtype(), generation));  // A row between two samples.
    table->close();
    compact(name(generation, ".npy"), name(generation, ""), name(generation + 1, ".npy"));
    EXPECT_EQ(read_file(name(generation + 1, ".npy")).substr(12, fields.size()), fields);
    for (int older = 0; older <= generation; ++older) {
      EXPECT_RAISES(ValueError, DiskFeature::open(name(generation + 1, ".npy"), {.updates = name(older, "")}),
                    "another file");
    }
  }
}

TEST_F(UpdateFolders, CompactingReplacesNothingAndWaitsForNoWriter) {
  const fs::path out = folder_ / "out.npy";
  EXPECT_RAISES(IoError, compact(file_, updates_, file_), "exists");
  EXPECT_RAISES(IoError, compact(file_, updates_, folder_ / "missing" / "out.npy"), "No such file");
  EXPECT_RAISES(IoError, compact(file_, folder_ / "missing", out), "No such file");
  EXPECT_RAISES(IoError, compact(file_, updates_, out, [&](int64_t, int64_t) { write_file(out, "mine"); }), "exists");
  EXPECT_EQ(read_file(out), "mine");
  const auto writer = open();
  EXPECT_RAISES(IoError, compact(file_, updates_, folder_ / "other.npy"), "open for writing");
}

TEST_F(UpdateFolders, CompactingServesOddShapesAndFileSystemsWithoutNamelessFiles) {
  EXPECT_TRUE(passes_in_child([&] {
    deny_system_call(SYS_openat, EOPNOTSUPP, O_TMPFILE & ~O_DIRECTORY);
    for (const Shape& shape : {Shape{0, 4}, Shape{5, 0}, Shape{5}, Shape{5, 1'500'000}}) {
      TempFolder folder;
      const fs::path file = folder.save(make_table(shape));
      const Array values = make_table(shape, kFloat32, 1);
      DiskFeature::open(file, {.updates = folder / "updates"})->update(values);
      compact(file, folder / "updates", folder / "out.npy");
      EXPECT_TRUE(are_rows(DiskFeature::open(folder / "out.npy")->read(), values, ids_from(0, shape[0])));
      EXPECT_EQ(std::distance(fs::directory_iterator(folder / ""), {}), 3);
    }
  }));
}

}  // namespace
}  // namespace featcache::test
