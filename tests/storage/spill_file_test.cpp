#include "storage/write_back/spill_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/syscall.h>

#include <fstream>

#include "storage/write_back/row_batch.h"
#include "support/processes.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

TEST(ScratchFiles, OneNeverHasANameThatAKillCouldLeaveBehind) {
  const TempFolder folder;
  const int probe = open((folder / "").c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (probe < 0) GTEST_SKIP() << "this file system has no files without names";
  close(probe);
  const int new_names = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  ASSERT_GE(inotify_add_watch(new_names, (folder / "").c_str(), IN_CREATE), 0);
  const File file = File::scratch(folder / "", "a scratch file");
  pollfd events{.fd = new_names, .events = POLLIN, .revents = 0};
  EXPECT_EQ(poll(&events, 1, 0), 0);
  close(new_names);
}

TEST(ScratchFiles, WhereEveryFileNeedsANameItIsRemovedAtOnce) {
  const TempFolder folder;
  EXPECT_TRUE(passes_in_child([&] {
    deny_system_call(SYS_openat, EOPNOTSUPP, O_TMPFILE & ~O_DIRECTORY);
    const File file = File::scratch(folder / "", "a scratch file");
    EXPECT_EQ(write(file.descriptor(), "row", 3), 3);
    EXPECT_TRUE(std::filesystem::is_empty(folder / ""));
  }));
}

class SpillFiles : public testing::TestWithParam<int64_t> {
 protected:
  static constexpr int64_t kRows = 300;
  static constexpr int64_t kRecordBytes = 16 + 8;

  void write(const Ids& ids, uint64_t seed) {
    const Array values = make_table({std::ssize(ids)}, kInt64, seed);
    RowBatch batch(32, 8);
    for (int64_t i = 0; i < std::ssize(ids); ++i) batch.put(ids[i], rows_of(values)[i]);
    spill_.write(batch.sorted());
    apply_to(expected_, ids, values);
  }

  Array read(const Ids& ids) {
    Array rows = Array::empty({std::ssize(ids)}, kInt64);
    const auto missing = [](uint64_t key, std::byte*) { ADD_FAILURE() << key << " is missing"; };
    await([&](Completion done) { spill_.reader().read(ids, rows_of(rows), missing, std::move(done)); });
    return rows;
  }

  /// The file has no name, but the process has it open.
  [[nodiscard]] std::filesystem::path file() const {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      if (read_symlink(entry, closed).string().starts_with(canonical(folder_ / "").string() + "/")) return entry;
    }
    return {};
  }

  TempFolder folder_;
  const Array expected_ = make_table({kRows}, kInt64);
  SpillFile spill_{File::open_folder(folder_ / ""), "the table", 8, GetParam()};
};

TEST_P(SpillFiles, TheNewestRowsAreKeptInAboutTwiceTheirRoom) {
  for (int64_t first = 0; first < kRows; first += 30) write(ids_from(first, 30), first);
  for (int round = 0; round < 300; ++round)
    write(random_ids(1 + round % 32, round % 2 == 0 ? 40 : kRows, round), round);
  EXPECT_TRUE(are_rows(read(ids_from(0, kRows)), expected_, ids_from(0, kRows)));
  EXPECT_LE(file_size(file()), (2 * kRows + 8 * 32) * kRecordBytes);
  spill_.clear();
  EXPECT_TRUE(file().empty());
}

TEST_P(SpillFiles, ADamagedRowIsAnError) {
  write({5, 6}, 0);
  std::fstream(file(), std::ios::in | std::ios::out).seekp(kRecordBytes + 17) << "??";
  EXPECT_TRUE(are_rows(read({5}), expected_, {5}));
  EXPECT_RAISES(IoError, read({6}), "the table", "damaged the row 6");
}

INSTANTIATE_TEST_SUITE_P(IdBounds, SpillFiles, testing::Values(0, 300));

}  // namespace
}  // namespace featcache::test
