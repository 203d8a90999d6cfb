#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "formats/npy.h"
#include "runtime/arrays.h"
#include "support/placed.h"
#include "support/processes.h"
#include "support/stacks.h"

namespace featcache::test {
namespace {

class WritingRows : public testing::Test {
 protected:
  [[nodiscard]] int64_t files() const { return std::distance(std::filesystem::directory_iterator(folder_ / ""), {}); }

  TempFolder folder_;
  const std::filesystem::path path_ = folder_ / "out.npy";
};

TEST_F(WritingRows, TheLastWriteOfEachRowWinsInAnyOrderAndMemory) {
  constexpr int64_t kRows = 1500;
  Dice dice(4);
  for (const int64_t memory : {0, 20'000, 300'000, 1 << 30}) {
    for (const int64_t width : {1, 250}) {
      SCOPED_TRACE(std::to_string(width) + " wide in " + std::to_string(memory));
      const Array expected = make_table({kRows, width});
      RowWriter writer(path_, kRows, {width}, kFloat32, {memory});
      std::vector<bool> written(kRows);
      const auto write = [&](const Ids& ids) {
        const Array rows = make_table({std::ssize(ids), width}, kFloat32, dice.word());
        const Placement where = dice.one_of({Placement::cpu(), target()});
        writer.write(typed_ids(ids, dice.one_of({kInt32, kInt64})).to(where), rows.to(where));
        apply_to(expected, ids, rows);
        for (const int64_t id : ids) written[id] = true;
      };
      for (int round = 0; round < 12; ++round) {
        const int64_t count = dice.one_of<int64_t>({0, 1, 30, 200});
        const int64_t first = dice.between(0, kRows - count);
        Ids ids = dice.between(0, 2) == 0 ? random_ids(count, kRows, round) : ids_from(first, count);
        if (dice.between(0, 2) == 0) std::ranges::reverse(ids);
        write(ids);
      }
      Ids rest;
      for (int64_t id = 0; id < kRows; ++id) {
        if (!written[id]) rest.push_back(id);
      }
      write(rest);
      writer.close();
      EXPECT_TRUE(are_rows(load_npy(path_), expected, ids_from(0, kRows)));
      EXPECT_EQ(files(), 1);
    }
  }
}

TEST_F(WritingRows, ARowThatWasNeverWrittenIsAnErrorThatCanBeMended) {
  const Array table = make_table({6, 2, 2}, kBFloat16);
  RowWriter writer(path_, 6, {2, 2}, kBFloat16);
  writer.write(ids_from(0, 3), slice(table, 0, 3));
  writer.write(Ids{5}, slice(table, 5, 6));
  EXPECT_RAISES(ValueError, writer.close(), "2 of its 6 rows", "row 3");
  EXPECT_EQ(files(), 0);
  writer.write(Ids{3, 4}, slice(table, 3, 5));
  writer.close();
  writer.close();
  EXPECT_TRUE(are_rows(DiskFeature::open(path_)->read(), table, ids_from(0, 6)));
  EXPECT_RAISES(ValueError, writer.write(Ids{0}, slice(table, 0, 1)), "closed");
}

TEST_F(WritingRows, ABadArgumentWritesNothing) {
  RowWriter writer(path_, 2, {}, kInt64, {0});
  EXPECT_RAISES(IndexError, writer.write(placed_ids({0, 1, 2}), Ids{7, 7, 7}), "id 2", "2 rows");
  EXPECT_RAISES(ValueError, writer.write(Ids{0, 1}, Ids{7}), "(1)", "(2)");
  EXPECT_RAISES(ValueError, writer.write(Ids{0}, std::vector<float>{7}), "float32", "int64");
  EXPECT_RAISES(ValueError, writer.close(), "2 of its 2 rows");
  EXPECT_RAISES(ValueError, RowWriter(path_, -1, {}, kInt64), "-1");
  EXPECT_RAISES(IoError, RowWriter(folder_ / "", 1, {}, kInt64), "not a regular file");
  EXPECT_RAISES(IoError, RowWriter(folder_ / "missing" / "out.npy", 1, {}, kInt64), "No such file");
  EXPECT_RAISES(IoError, RowWriter(path_, int64_t{1} << 50, {128}, kFloat32), "its disk has");
}

TEST_F(WritingRows, TakesStridedRowsEmptyTablesAndManyThreads) {
  const Array wide = make_table({400, 10});
  const Array columns = relaid(wide, 4, kFloat32, {400, 3}, {40, 8});
  RowWriter writer(path_, 400, {3}, kFloat32, {2000});
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int64_t first = 0; first < 400; first += 100)
      threads.emplace_back([&, first] { writer.write(ids_from(first, 100), slice(columns, first, first + 100)); });
  }
  writer.close();
  EXPECT_EQ(bytes_of(load_npy(path_)), bytes_of(columns));
  RowWriter(path_, 0, {4}, kFloat16).close();
  EXPECT_EQ(load_npy(path_).shape(), (Shape{0, 4}));
}

TEST_F(WritingRows, AnOldFileStaysUntilTheNewOneIsWhole) {
  if (target().on_device()) GTEST_SKIP() << "it forks";
  const Array table = make_table({3000, 64});
  save_npy(path_, table);
  const auto old = DiskFeature::open(path_);
  EXPECT_TRUE(is_killed_in_child(
      [&] {
        RowWriter writer(path_, 4000, {64}, kFloat32, {10'000});
        for (uint64_t round = 0;; ++round) writer.write(random_ids(30, 4000, round), slice(table, 0, 30));
      },
      std::chrono::milliseconds(30)));
  EXPECT_TRUE(passes_in_child([&] {
    RowWriter writer(path_, 3000, {64}, kFloat32, {10'000});
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit small{100'000, 100'000};
    setrlimit(RLIMIT_FSIZE, &small);
    EXPECT_RAISES(IoError, writer.write(random_ids(3000, 3000), table), "too large");
    EXPECT_RAISES(IoError, writer.close(), "too large");
  }));
  EXPECT_EQ(files(), 1);
  EXPECT_EQ(bytes_of(load_npy(path_)), bytes_of(table));

  RowWriter writer(path_, 1, {}, kInt64);
  writer.write(Ids{0}, Ids{7});
  writer.close();
  EXPECT_EQ(files(), 1);
  EXPECT_EQ(ids_of(load_npy(path_)), Ids{7});
  EXPECT_TRUE(are_rows(old->read(), table, ids_from(0, 3000)));
}

}  // namespace
}  // namespace featcache::test
