// Threads that read and update every stack of tiers at once.
#include <array>
#include <atomic>
#include <thread>

#include "support/versioned_rows.h"

namespace featcache::test::versioned {
namespace {

/// Each writer owns the ids that leave its remainder, and publishes a version once its call has returned.
class Racing {
 public:
  static constexpr int kWriters = 2;

  explicit Racing(const std::string& layers)
      : stack_(layers, rows_at(ids_from(0, kRows), Ids(kRows, 0)), Stack::Access::kUpdatable) {}

  void write(int writer, int64_t rounds) {
    for (int64_t version = 1; version <= rounds; ++version) {
      Ids ids = random_ids(20, kRows / kWriters, 2 * version + writer);
      for (int64_t& id : ids) id = id * kWriters + writer;
      const Array rows = rows_at(ids, Ids(ids.size(), version));
      Feature& tier = *tiers_[version % tiers_.size()];
      version % 3 == 0 ? tier.update(ids, rows) : static_cast<void>(tier.update_async(ids, rows));
      for (const int64_t id : ids) published_[id] = version;
      check_read(ids, version);
    }
    ++finished_writers_;
  }

  void read(int reader) {
    for (int64_t round = 0; finished_writers_ < kWriters; ++round)
      check_read(random_ids(50, kRows, 1000 * round + reader), round + reader);
  }

 private:
  void check_read(const Ids& ids, int64_t choice) {
    Ids oldest;
    for (const int64_t id : ids) oldest.push_back(published_[id]);
    Feature& tier = *tiers_[mix(choice) % tiers_.size()];
    const Announcement announced = choice % 3 == 0 ? Announcement() : tier.announce(ids);
    const RowLease lease = choice % 2 == 0 ? tier.acquire(ids) : RowLease();
    const Ids found = versions_in(choice % 2 == 0 ? lease.gather() : tier.read(ids), ids);
    for (size_t i = 0; i < ids.size(); ++i) ASSERT_GE(found[i], oldest[i]) << "row " << ids[i] << "; -1 is torn";
    std::this_thread::yield();
    if (choice % 2 == 0) {
      ASSERT_EQ(versions_in(lease.gather(), ids), found) << "a leased row changed";
    }
  }

  Stack stack_;
  std::vector<std::shared_ptr<Feature>> tiers_ = with_sibling(stack_);
  std::array<std::atomic<int64_t>, kRows> published_ = {};
  std::atomic<int> finished_writers_ = 0;
};

class RacingRandomWork : public testing::TestWithParam<std::string> {};

TEST_P(RacingRandomWork, FindsNoStaleOrTornRow) {
  Racing racing(GetParam());
  std::vector<std::jthread> threads;
  for (int index = 0; index < Racing::kWriters; ++index) {
    threads.emplace_back([&, index] { racing.write(index, target().on_device() ? 30 : 300); });
    threads.emplace_back([&, index] { racing.read(index); });
  }
}

INSTANTIATE_TEST_SUITE_P(Stacks, RacingRandomWork, testing::ValuesIn(with_write_back(updatable_stacks())), stack_name);

}  // namespace
}  // namespace featcache::test::versioned
