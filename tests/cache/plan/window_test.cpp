#include "cache/plan/window.h"

#include "support/tables.h"

namespace featcache::test {
namespace {

class Windows : public testing::Test {
 protected:
  AnnouncedBatch add(int64_t count, const void* announcer = nullptr) {
    held_.push_back(OpenAnnouncements::make(ids_from(0, count), {announcer}));
    AnnouncedBatch batch = OpenAnnouncements::batch_of(held_.back());
    window_.add(batch, ids_from(0, count));
    return batch;
  }
  /// The sizes of the batches that enter.
  Ids advance() {
    Ids entered;
    window_.advance([&](const Window::Batch& batch) { entered.push_back(batch.count); });
    return entered;
  }

  std::vector<Announcement> held_;
  Window window_{100};
};

TEST_F(Windows, BatchesEnterInOrderAsRoomIsMade) {
  const AnnouncedBatch first = add(60);
  for (const int64_t count : {50, 70, 1}) add(count);
  EXPECT_EQ(advance(), (Ids{60, 50}));
  EXPECT_EQ(window_.announced_ids(), 181);
  window_.arrive(first);
  EXPECT_EQ(advance(), Ids{70});
  held_[1] = {};
  EXPECT_EQ(advance(), Ids{1});
  EXPECT_EQ(window_.announced_ids(), 71);
}

TEST_F(Windows, ABatchThatLeavesEarlyLeavesAGap) {
  const AnnouncedBatch first = add(1);
  const AnnouncedBatch second = add(1);
  add(1);
  advance();
  window_.arrive(second);
  EXPECT_TRUE(window_.has_gaps());
  const LiveBatches live = window_.live_batches();
  EXPECT_EQ((std::array{live.is_live(live.first), live.is_live(live.first + 1), live.is_live(live.first + 2)}),
            (std::array{true, false, true}));
  window_.arrive(first);
  EXPECT_FALSE(window_.has_gaps());
}

TEST_F(Windows, ItsNumbersNeverSpanMoreThanItCanTellApart) {
  for (uint32_t i = 0; i < kMaxWindow + 5; ++i) add(0);
  EXPECT_EQ(advance().size(), kMaxWindow);
}

TEST_F(Windows, ABatchThatIsAlwaysOvertakenExpires) {
  add(99);
  for (int i = 0; i < 20; ++i) window_.arrive(add(1));
  EXPECT_TRUE(window_.empty());
}

TEST_F(Windows, APipelinesBatchesExpireOnlyWhenItHasSatOutManyInARow) {
  const AnnouncedBatch paused = add(1, this);
  for (int turn = 0; turn < 2; ++turn) {
    const AnnouncedBatch own = add(1, this);
    for (int i = 0; i < Window::kPatience; ++i) window_.arrive(add(1));
    EXPECT_FALSE(paused.is_withdrawn());
    window_.arrive(turn == 0 ? own : add(1));
  }
  EXPECT_TRUE(paused.is_withdrawn());
  EXPECT_TRUE(window_.empty());
}

TEST(OpenAnnouncements, AReadTakesTheOneThatItNamesOrElseTheEarliestLookalike) {
  OpenAnnouncements open;
  std::vector<Announcement> held;
  for (const Ids& ids : {Ids{1, 2}, Ids{1, 2}, Ids{1, 2}, Ids{1, 2}, Ids{3, 4}})
    open.add(OpenAnnouncements::batch_of(held.emplace_back(OpenAnnouncements::make(ids))));
  EXPECT_TRUE(OpenAnnouncements::take(held[1]) == OpenAnnouncements::batch_of(held[1]));
  EXPECT_FALSE(OpenAnnouncements::take(held[1]));
  held[0] = {};
  EXPECT_TRUE(open.take_lookalike(Ids{1, 2}) == OpenAnnouncements::batch_of(held[2]));
  EXPECT_TRUE(open.take_lookalike(Ids{3, 4}) == OpenAnnouncements::batch_of(held[4]));
  EXPECT_FALSE(open.take_lookalike(Ids{2, 1}));
}

}  // namespace
}  // namespace featcache::test
