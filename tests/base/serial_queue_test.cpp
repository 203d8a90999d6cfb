#include "base/serial_queue.h"

#include <future>
#include <list>

#include "support/tables.h"

namespace featcache::test {
namespace {

TEST(SerialQueue, ManyQueuesKeepTheirOrderOnFewThreads) {
  ThreadPool threads(2);
  std::vector<Ids> done(50);
  std::list<SerialQueue> queues;
  for (Ids& own : done) {
    SerialQueue& queue = queues.emplace_back(threads);
    for (int64_t i = 0; i < 40; ++i) {
      const Task task = [&own, i] { own.push_back(i); };
      i % 13 == 0 ? queue.run(task) : queue.post(task);
    }
  }
  queues.clear();
  for (const Ids& own : done) EXPECT_EQ(own, ids_from(0, 40));
}

TEST(SerialQueue, ClosingDoesNotWaitForAThreadThatAnotherQueueHolds) {
  ThreadPool threads(1);
  std::promise<void> may_end;
  SerialQueue blocked(threads);
  blocked.post([&] { may_end.get_future().wait(); });
  bool ran = false;
  {
    SerialQueue other(threads);
    other.post([&] { ran = true; });
    other.close();
    other.post([&] { ran = true; });
  }
  may_end.set_value();
  blocked.run([] {});
  EXPECT_FALSE(ran);
}

TEST(SerialQueue, CancellingDropsOnlyTheOwnersTasks) {
  ThreadPool threads(1);
  std::promise<void> may_end;
  std::string done;
  SerialQueue queue(threads);
  queue.post([&] { may_end.get_future().wait(); });
  queue.post([&] { done += 'a'; }, &done);
  queue.post([&] { done += 'b'; });
  queue.cancel(&done);
  may_end.set_value();
  queue.run([&] { done += 'c'; });
  EXPECT_EQ(done, "bc");
}

TEST(BackgroundWork, WhatItThrowsIsCountedAndItsThreadGoesOn) {
  const auto errors = [] { return MemoryFeature::create(make_table({1}))->stats().background_errors; };
  const int64_t before = errors();
  const Task failing = [] { throw std::bad_alloc(); };
  ThreadPool threads(1);
  TaskGroup group(threads);
  SerialQueue queue(threads);
  threads.post(failing);
  group.post(failing);
  queue.post(failing);
  start_thread(failing).join();
  queue.run([] {});
  EXPECT_EQ(errors(), before + 4);
}

}  // namespace
}  // namespace featcache::test
