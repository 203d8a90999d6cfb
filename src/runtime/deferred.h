#pragma once

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/stream_ends.h"

namespace featcache {

/// Holds things until the device is done with them, without making anyone wait. Only `drain` and the destructor wait.
template <class T>
class Deferred {
 public:
  Deferred() = default;
  Deferred(const Deferred&) = delete;
  Deferred& operator=(const Deferred&) = delete;
  ~Deferred() { drain(); }

  /// Waits for all items, and drops them.
  void drain() {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      for (const cuda::Event& event : entry.events) event.wait_quietly();
    }
    entries_.clear();
  }

  void add(T item, std::vector<cuda::Event> events) {
    const std::lock_guard lock(mutex_);
    entries_.push_back({std::move(item), std::move(events)});
  }

  /// Removes and returns the items whose events have all been reached.
  std::vector<T> take_finished() {
    std::vector<T> finished;
    EventPoll poll;
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      if (std::ranges::all_of(entry->events, [&](const cuda::Event& event) { return poll.reached(event); })) {
        finished.push_back(std::move(entry->item));
        entry = entries_.erase(entry);
      } else {
        ++entry;
      }
    }
    return finished;
  }

  /// Removes and returns all items, and makes later work on the stream wait for their events.
  std::vector<T> take_all_behind(Stream stream) {
    std::vector<T> all;
    const std::lock_guard lock(mutex_);
    all.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      for (const cuda::Event& event : entry.events) event.precede(stream);
      all.push_back(entry.item);
    }
    entries_.clear();
    return all;
  }

 private:
  struct Entry {
    T item;
    std::vector<cuda::Event> events;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace featcache
