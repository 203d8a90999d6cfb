#include "cache/host/slot_table.h"

#include <deque>
#include <map>

#include "support/tables.h"

namespace featcache::test {
namespace {

/// Rows hold their key and its version. The test plays the fallback, and decides when each fetch ends.
class Slots : public testing::Test {
 protected:
  static constexpr int64_t kKeys = 600;
  static constexpr int64_t kRowBytes = 512;
  using Row = std::pair<int64_t, int64_t>;

  struct Open {
    std::shared_ptr<Claim> claim;
    /// By position, as they were when the claim was made.
    std::vector<Row> expected;
    bool filled = false;
    bool ready = false;
    bool failed = false;
  };

  std::shared_ptr<Open> note(const std::shared_ptr<Claim>& claim) {
    auto open = std::make_shared<Open>(Open{claim, {}});
    for (const int64_t key : claim->ids.values<int64_t>()) open->expected.emplace_back(key, versions_[key]);
    return open;
  }

  std::shared_ptr<Open> lease(const Request& request) {
    return note(table_.claim(request, SlotTable::Purpose::kLease, [](int64_t) { return false; }));
  }

  Request announced(const Ids& ids) {
    announcements_.push_back(OpenAnnouncements::make(ids));
    const AnnouncedBatch batch = OpenAnnouncements::batch_of(announcements_.back());
    table_.announce(batch, ids);
    return {ids, batch};
  }

  static Ids distinct(Ids ids) {
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return ids;
  }

  /// Plays a scan that has read the ids.
  std::shared_ptr<Open> scanned(const Ids& ids) {
    table_.keep_at_most_ways(kHostWays - 1);
    const auto open = note(std::make_shared<Claim>(distinct(ids)));
    const std::span rows(elements<int32_t>(open->claim->rows), open->expected.size());
    table_.open_scanned_batch();
    table_.take_free_rows({&rows, 1});
    std::vector<ScannedRow> read;
    for (size_t i = 0; i < rows.size() && rows[i] != kNoSlot; ++i) {
      *reinterpret_cast<Row*>(table_.address(rows[i])) = open->expected[i];
      read.push_back({static_cast<uint32_t>(open->expected[i].first), rows[i]});
    }
    table_.adopt(read, [](int64_t) { return false; });
    open->filled = open->ready = true;
    return open;
  }

  void fill(const std::shared_ptr<Open>& open, bool fails = false) {
    for (const int64_t position : open->claim->misses) {
      if (const int32_t row = open->claim->rows.values<int32_t>()[position]; row != kNoSlot)
        *reinterpret_cast<Row*>(table_.address(row)) = fails ? Row(-1, -1) : open->expected[position];
    }
    open->filled = true;
    table_.filled(open->claim, fails ? std::make_exception_ptr(IoError("bad block")) : nullptr,
                  [open](const std::exception_ptr& error) {
                    open->ready = true;
                    open->failed = error != nullptr;
                  });
  }

  void check_and_release(const Open& open) {
    ASSERT_TRUE(open.ready);
    const std::span<const int32_t> rows = open.claim->rows.values<int32_t>();
    for (size_t i = 0; i < rows.size() && !open.failed; ++i) {
      if (rows[i] == kNoSlot) continue;
      ASSERT_EQ(*reinterpret_cast<const Row*>(table_.address(rows[i])), open.expected[i]);
    }
    table_.release(open.claim->rows);
  }

  void serve(const std::shared_ptr<Open>& open) {
    fill(open);
    check_and_release(*open);
  }

  int64_t spare_bytes() {
    TierStats stats;
    table_.report_memory(stats);
    return stats.spare_bytes;
  }

  std::map<int64_t, int64_t> versions_;
  std::vector<Announcement> announcements_;
  SlotTable table_{CacheLayout::plan(80 << 10, {kKeys, kRowBytes, true, true}, kHostWays, Policy::kLru), Policy::kLru,
                   Placement::cpu(), std::make_shared<HintErrors>()};
};

TEST_F(Slots, AClaimWaitsForARowThatAnotherIsFillingAndSharesItsError) {
  for (const bool fails : {true, false}) {
    const auto first = lease({Ids{1, 2}});
    const auto second = lease({Ids{2, 3, 3}});
    EXPECT_EQ(second->claim->misses.size(), fails ? 1 : 0);
    fill(second);
    EXPECT_FALSE(second->ready);
    fill(first, fails);
    EXPECT_EQ(second->failed, fails);
    for (const auto& open : {first, second}) check_and_release(*open);
    EXPECT_EQ(table_.cached_ids().size(), fails ? 1 : 3);
  }
}

TEST_F(Slots, ARequestThatDoesNotAdmitHitsAndChangesNoSlot) {
  serve(lease({Ids{1, 2}}));
  const auto scan = lease({.ids = ids_from(0, kKeys), .admit = false});
  EXPECT_EQ(scan->claim->misses.size(), kKeys - 2);
  serve(scan);
  EXPECT_THAT(ids_of(table_.cached_ids()), testing::UnorderedElementsAre(1, 2));
}

TEST_F(Slots, SpareRowsFollowTheBatchesInFlightEvenWhileOneIsHeld) {
  const auto held = lease({Ids{599}});
  fill(held);
  const auto large = lease(announced(ids_from(0, 300)));
  EXPECT_GE(spare_bytes(), 300 * kRowBytes);
  serve(large);
  check_and_release(*held);
  EXPECT_EQ(spare_bytes(), 0);

  std::vector<std::shared_ptr<Open>> in_flight;
  for (int64_t batch = 0; batch < 4; ++batch)
    fill(in_flight.emplace_back(lease(announced(ids_from(batch * 128, 128)))));
  const int64_t at_peak = spare_bytes();
  for (int64_t batch = 3; batch > 0; --batch) check_and_release(*in_flight[batch]);
  serve(lease(announced(Ids{7})));
  EXPECT_LT(spare_bytes(), at_peak);
  check_and_release(*in_flight[0]);
  table_.check_invariants();
}

TEST_F(Slots, LentWaysKeepTheBestRowsAndComeBackWhenTheScanHasReleasedTheirMemory) {
  const int64_t sets = table_.layout().sets;
  serve(lease({ids_from(0, 4 * sets)}));
  serve(lease({ids_from(4 * sets, 2 * sets)}));
  table_.keep_at_most_ways(2);
  EXPECT_EQ(distinct(ids_of(table_.cached_ids())), ids_from(4 * sets, 2 * sets));
  const auto cold = scanned(ids_from(10 * sets, 14 * sets));
  EXPECT_EQ(spare_bytes(), 0);
  table_.take_back_ways(kHostWays);
  serve(lease({ids_from(30 * sets, 16 * sets)}));
  EXPECT_EQ(table_.cached_ids().size(), 4 * sets) << "only the rows that the scan has evicted are free";
  check_and_release(*cold);
  serve(lease({ids_from(30 * sets, 16 * sets)}));
  EXPECT_EQ(table_.cached_ids().size(), 16 * sets);
  table_.check_invariants();
}

TEST_F(Slots, RandomClaimsScansUpdatesAndFailuresKeepTheInvariantsAndEveryRow) {
  std::vector<std::shared_ptr<Open>> open;
  std::deque<Request> ahead;
  const auto release_ready = [&](uint64_t luck) {
    std::erase_if(open, [&](const auto& one) {
      const bool now = one->ready && (luck == 0 || (luck = mix(luck)) % 2 == 0);
      if (now) check_and_release(*one);
      return now;
    });
  };
  for (uint64_t step = 1; step < 4000 && !HasFailure(); ++step) {
    const uint64_t luck = mix(step);
    Ids ids = random_ids(static_cast<int64_t>(luck >> 8) % (luck % 31 == 0 ? 300 : 40), kKeys, step);
    if (luck % 7 == 0) {
      open.push_back(lease({ids}));
    } else if (luck % 7 == 1 && ahead.size() < 10) {
      ahead.push_back(announced(ids));
    } else if (luck % 7 == 2 && !ahead.empty()) {
      open.push_back(lease(ahead.front()));
      ahead.pop_front();
    } else if (luck % 7 == 3) {
      open.push_back(scanned(ids));
    } else if (luck % 7 == 5 && luck % 5 == 0) {
      const auto ways = static_cast<int32_t>(1 + (luck >> 20) % 20);
      ways < 8 ? table_.keep_at_most_ways(ways) : table_.take_back_ways(std::min(ways, kHostWays));
    } else if (luck % 7 == 6 && luck % 3 == 0) {
      open.push_back(note(table_.claim_empty_slots(distinct(ids))));
    } else if (luck % 7 == 4) {
      ids = distinct(ids);
      for (const int64_t key : ids) ++versions_[key];
      serve(note(table_.claim_for_update(ids)));
    }
    for (size_t i = 0; i < open.size(); ++i) {
      if (const uint64_t own = random_word(step, i); !open[i]->filled && own % 3 == 0) fill(open[i], own % 29 == 0);
    }
    release_ready(luck);
    table_.check_invariants();
  }
  for (const auto& one : open) {
    if (!one->filled) fill(one);
  }
  release_ready(0);
  EXPECT_TRUE(open.empty());
  table_.check_invariants();
}

}  // namespace
}  // namespace featcache::test
