#include "table/update_queue.h"

#include <future>
#include <thread>

#include "support/tables.h"

namespace featcache::test {
namespace {

/// Notes its name whenever it hears of an update.
class Witness final : public UpdateListener {
 public:
  Witness(char name, std::string& heard) : name_(name), heard_(heard) {}
  void updated(const Update& /*update*/) override { heard_ += name_; }
  void distrust_all(const std::exception_ptr& /*error*/) noexcept override {}

 private:
  char name_;
  std::string& heard_;
};

/// Its writes wait until it is opened.
struct Gate final : UpdateTarget {
  void write(Update& /*update*/) override { is_open.wait(); }

  std::promise<void> opener;
  std::shared_future<void> is_open = opener.get_future();
};

UpdateRequest request_of(const Array& row) { return {Ids{0}, row, {{1, "id", "rows"}, Placement::cpu()}, {}}; }

TEST(UpdateQueue, ListenersKeepTheirOrderEvenIfOneIsAddedWhileAnUpdateIsPending) {
  std::string heard;
  Witness lower('l', heard);
  Witness upper('u', heard);
  Witness watch('w', heard);
  Gate table;
  std::promise<void> read_may_end;
  UpdateQueue queue(table);
  const auto first = queue.apply_async(request_of(make_table({1})));
  queue.start_later(&table, [&] { read_may_end.get_future().wait(); }, {});
  queue.add_listener(lower);
  queue.add_listener_after_pending(watch);
  table.opener.set_value();
  first->wait();
  queue.add_listener(upper);
  read_may_end.set_value();
  queue.apply(request_of(make_table({1})));
  EXPECT_EQ(heard, "lluw");
}

struct Refusal final : UpdateTarget {
  void write(Update& /*update*/) override { throw IoError("refusal " + std::to_string(++writes)); }
  int writes = 0;
};

TEST(UpdateQueue, OfSeveralUnseenFailuresTheFirstIsThrownAndTheOthersAreCounted) {
  Refusal table;
  UpdateQueue queue(table);
  EXPECT_RAISES(IoError, queue.apply_async(request_of(make_table({1})))->wait(), "refusal 1");
  for (int i = 0; i < 5; ++i) queue.apply_async(request_of(make_table({1})));
  testing::internal::CaptureStderr();
  EXPECT_RAISES(IoError, queue.flush(), "refusal 2");
  queue.flush();
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"5 updates failed unseen"}));
}

TEST(UpdateQueue, AFailureThatNobodyAskedForIsPrintedWhenTheTableIsDropped) {
  Refusal table;
  testing::internal::CaptureStderr();
  UpdateQueue(table).apply_async(request_of(make_table({1})));
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "featcache: a table was dropped after an update had failed: refusal 1\n");
}

TEST(UpdateQueue, ACallerThatOutrunsTheTableWaits) {
  Gate table;
  UpdateQueue queue(table);
  const Array row = Array::empty({1, 100 << 20}, kUInt8);
  std::atomic<int> issued = 0;
  std::jthread caller([&] {
    for (; issued < 4; ++issued) queue.apply_async(request_of(row));
  });
  EXPECT_TRUE(eventually([&] { return issued >= 3; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(issued, 3);
  table.opener.set_value();
}

}  // namespace
}  // namespace featcache::test
