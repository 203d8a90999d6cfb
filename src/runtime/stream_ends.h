#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <vector>

#include "runtime/cuda.h"

namespace featcache {

/// For each stream, the end of the last work on it that uses some memory. Any thread may call any method.
class StreamEnds {
 public:
  void add(const cuda::Event& end) {
    constexpr size_t kStreamsBeforePolling = 16;
    if (end.known_reached()) return;
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find(ends_, end.stream_id(), &cuda::Event::stream_id);
    if (known == ends_.end()) {
      if (ends_.size() >= kStreamsBeforePolling) std::erase_if(ends_, std::mem_fn(&cuda::Event::reached));
      ends_.push_back(end);
    } else if (known->number() < end.number()) {
      *known = end;
    }
  }

  [[nodiscard]] std::vector<cuda::Event> events() const {
    const std::lock_guard lock(mutex_);
    return ends_;
  }

  /// Makes later work on the stream wait for all of them.
  void precede(Stream stream) const {
    for (const cuda::Event& end : events()) end.precede(stream);
  }

  /// Waits for all of them. If a device has failed, its work has ended too.
  void wait() const {
    for (const cuda::Event& end : events()) end.wait_quietly();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<cuda::Event> ends_;
};

/// Polls events, but not one that follows an event which this object has found unreached on the same stream.
class EventPoll {
 public:
  [[nodiscard]] bool reached(const cuda::Event& event) {
    const auto holds_it_up = [&](const cuda::Event& earlier) {
      return earlier.stream_id() == event.stream_id() && earlier.number() <= event.number();
    };
    if (event.known_reached()) return true;
    if (std::ranges::any_of(unreached_, holds_it_up)) return false;
    if (event.reached()) return true;
    unreached_.push_back(event);
    return false;
  }

 private:
  std::vector<cuda::Event> unreached_;
};

}  // namespace featcache
