// Decides when queued work runs, and finds work that streams leave unordered.
#pragma once

#include <condition_variable>
#include <mutex>

#include "memory/address_space.hpp"
#include "runtime/stream.hpp"

namespace ptxsim {

/// Work runs as late as CUDA allows: on the thread that waits for it, and no more of it than that thread needs.
/// Host functions, and work that nobody asks about, run on two threads of the scheduler's own.
/// Callers hold the mutex. It is released while `wait` is blocked by a host function, and while one runs.
class Scheduler {
 public:
  Scheduler(std::mutex& mutex, const AddressSpace& memory);

  Stream& create_stream(int device, Stream::Kind kind);

  /// Null once the stream has been destroyed. Its queued work still runs.
  Stream* find_stream(StreamId id);

  void enqueue(Stream& stream, Operation operation);

  /// All that an operation queued now would wait for, including the implicit waits of the legacy default stream.
  Clock frontier(const Stream& stream) const;

  /// All that synchronising with the stream waits for.
  Clock goal(const Stream& stream) const { return stream.kind == Stream::kLegacy ? frontier(stream) : stream.clock; }
  Clock device_frontier(int device) const;

  void wait(const Clock& goal);

  /// Says whether `goal` has been reached. Work is run only once the same question has gone unanswered a few times.
  bool query(const Clock& goal, int& unanswered);

  Sequence next_sequence() const { return next_sequence_; }
  uint64_t host_functions_finished() const { return host_functions_finished_; }
  static bool in_host_function();

 private:
  bool reached(const Clock& goal) const;
  bool advance(const Clock& goal);
  void run_next(Stream& stream);
  void check_overlaps(const Stream& stream, const Operation& operation, Footprint& footprint);
  void learn(const Clock& goal);
  void forget_settled_work();
  [[noreturn]] void serve_host_functions();
  [[noreturn]] void serve_overdue_work();

  std::mutex& mutex_;
  const AddressSpace& memory_;
  std::condition_variable_any host_function_wanted_;
  std::condition_variable_any host_function_finished_;
  std::map<StreamId, Stream> streams_;
  std::deque<std::pair<Stream*, Operation*>> host_functions_;
  bool blocked_by_host_function_ = false;
  uint64_t host_functions_finished_ = 0;
  StreamId next_stream_ = 1;
  Sequence next_sequence_ = 1;
};

}  // namespace ptxsim
