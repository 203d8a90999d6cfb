// A timeline of the process's work, for featcache-bench --trace. While it is off, a span costs one atomic load.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace featcache {

class Trace {
 public:
  /// For work that overlaps other work of its kind, and so belongs to no thread.
  static constexpr int64_t kNoThread = -1;

  struct Event {
    const char* name;
    /// From `now`.
    int64_t begin;
    int64_t end;
    int64_t thread;
    /// Negative if it has no such number.
    int64_t rows = -1;
  };

  static void start() { on_ = true; }
  /// Turns it off, and returns the events.
  static std::vector<Event> stop();

  [[nodiscard]] static bool is_on() { return on_.load(std::memory_order_relaxed); }
  /// Nanoseconds.
  [[nodiscard]] static int64_t now();
  [[nodiscard]] static int64_t this_thread();
  /// Without memory the event is lost.
  static void add(const Event& event) noexcept;

 private:
  static std::atomic<bool> on_;
};

/// This thread's work, for as long as the span lives.
class TraceSpan {
 public:
  explicit TraceSpan(const char* name)
      : name_(Trace::is_on() ? name : nullptr), begin_(name_ != nullptr ? Trace::now() : 0) {}
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (name_ != nullptr) Trace::add({name_, begin_, Trace::now(), Trace::this_thread()});
  }

 private:
  const char* name_;
  int64_t begin_;
};

}  // namespace featcache
