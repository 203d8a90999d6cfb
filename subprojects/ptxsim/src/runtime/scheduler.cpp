#include "runtime/scheduler.hpp"

#include <chrono>
#include <csignal>
#include <thread>

#include "report.hpp"

namespace ptxsim {
namespace {

constexpr int kUnansweredQueries = 2;
constexpr std::chrono::milliseconds kHostFunctionDelay{2};
constexpr std::chrono::milliseconds kOverdueAfter{500};

thread_local bool running_host_function = false;

// The program's signals are left to its own threads.
template <class Body>
void start_thread(Body body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  std::thread(body).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

bool orders_implicitly(const Stream& a, const Stream& b) {
  return a.device == b.device && a.kind != b.kind && a.kind != Stream::kNonBlocking && b.kind != Stream::kNonBlocking;
}

bool has_run(const Stream& stream, Sequence sequence) {
  return stream.queue.empty() || stream.queue.front().sequence > sequence;
}

}  // namespace

Scheduler::Scheduler(std::mutex& mutex, const AddressSpace& memory) : mutex_(mutex), memory_(memory) {
  start_thread([this] { serve_host_functions(); });
  start_thread([this] { serve_overdue_work(); });
}

bool Scheduler::in_host_function() { return running_host_function; }

Stream& Scheduler::create_stream(int device, Stream::Kind kind) {
  const StreamId id = next_stream_++;
  return streams_.emplace(id, Stream{id, device, kind}).first->second;
}

Stream* Scheduler::find_stream(StreamId id) {
  const auto found = streams_.find(id);
  return found == streams_.end() || found->second.destroyed ? nullptr : &found->second;
}

void Scheduler::enqueue(Stream& stream, Operation operation) {
  if (stream.capture) return stream.capture->operations.push_back(std::move(operation));
  operation.sequence = next_sequence_++;
  operation.after = frontier(stream);
  stream.clock = operation.after;
  stream.clock[stream.id] = operation.sequence;
  Operation& queued = stream.queue.emplace_back(std::move(operation));
  if (queued.kind == Operation::kHostFunction) {
    host_functions_.emplace_back(&stream, &queued);
    host_function_wanted_.notify_one();
  } else if (queued.kind == Operation::kMarker && reached(queued.after)) {
    run_next(stream);
  }
}

Clock Scheduler::frontier(const Stream& stream) const {
  Clock clock = stream.clock;
  for (const auto& [id, other] : streams_) {
    if (orders_implicitly(stream, other)) merge(clock, other.clock);
  }
  std::erase_if(clock, [this](const auto& entry) {
    const auto found = streams_.find(entry.first);
    return found == streams_.end() || entry.second <= found->second.known;
  });
  return clock;
}

Clock Scheduler::device_frontier(int device) const {
  Clock clock;
  for (const auto& [id, stream] : streams_) {
    if (stream.device == device) merge(clock, stream.clock);
  }
  return clock;
}

void Scheduler::wait(const Clock& goal) {
  while (!advance(goal)) host_function_finished_.wait(mutex_);
  learn(goal);
}

bool Scheduler::query(const Clock& goal, int& unanswered) {
  if (!reached(goal) && (unanswered++ < kUnansweredQueries || !advance(goal))) return false;
  unanswered = 0;
  learn(goal);
  return true;
}

bool Scheduler::reached(const Clock& goal) const {
  return std::ranges::all_of(goal, [this](const auto& entry) {
    const auto found = streams_.find(entry.first);
    return found == streams_.end() || has_run(found->second, entry.second);
  });
}

// Runs the work that `goal` needs, oldest first. Returns false if the rest must wait for a host function.
bool Scheduler::advance(const Clock& goal) {
  while (!reached(goal)) {
    Stream* oldest = nullptr;
    for (const auto& [id, sequence] : goal) {
      const auto found = streams_.find(id);
      if (found == streams_.end() || has_run(found->second, sequence)) continue;
      const Operation& next = found->second.queue.front();
      if (next.kind == Operation::kHostFunction || !reached(next.after)) continue;
      if (!oldest || next.sequence < oldest->queue.front().sequence) oldest = &found->second;
    }
    if (!oldest) {
      blocked_by_host_function_ = true;
      host_function_wanted_.notify_one();
      return false;
    }
    run_next(*oldest);
  }
  return true;
}

void Scheduler::run_next(Stream& stream) {
  const Operation& operation = stream.queue.front();
  Footprint footprint;
  operation.run(footprint);
  if (operation.kind == Operation::kWork && settings().check_streams) {
    check_overlaps(stream, operation, footprint);
    stream.history.push_back({operation.name, operation.sequence, std::move(footprint)});
  }
  stream.queue.pop_front();
}

// Every pair of operations is compared when the second of them runs, so the verdict does not depend on their order.
void Scheduler::check_overlaps(const Stream& stream, const Operation& operation, Footprint& footprint) {
  for (auto& [id, other] : streams_) {
    const auto waited = operation.after.find(id);
    const Sequence waited_for = waited == operation.after.end() ? 0 : waited->second;
    for (auto earlier = other.history.rbegin(); earlier != other.history.rend(); ++earlier) {
      if (earlier->sequence <= waited_for || earlier->known_from <= operation.sequence) break;
      const std::optional<Footprint::Conflict> conflict = footprint.find_conflict(earlier->footprint);
      if (!conflict) continue;
      fault(format("missing dependency at %s: stream %lu %s it in %s, stream %lu %s it in %s, and nothing orders them",
                   memory_.describe(conflict->address).c_str(), id, conflict->theirs.writes ? "writes" : "reads",
                   abbreviate(std::string(earlier->name)).c_str(), stream.id,
                   conflict->mine.writes ? "writes" : "reads", abbreviate(std::string(operation.name)).c_str()));
    }
  }
}

// Host threads can tell each other anything unseen, so what one of them learns holds for all.
void Scheduler::learn(const Clock& goal) {
  for (const auto& [id, sequence] : goal) {
    const auto found = streams_.find(id);
    if (found == streams_.end()) continue;
    Stream& stream = found->second;
    auto finished = std::ranges::upper_bound(stream.history, stream.known, {}, &Finished::sequence);
    for (; finished != stream.history.end() && finished->sequence <= sequence; ++finished) {
      finished->known_from = next_sequence_;
    }
    stream.known = std::max(stream.known, sequence);
  }
  forget_settled_work();
}

void Scheduler::forget_settled_work() {
  Sequence oldest_queued = next_sequence_;
  for (const auto& [id, stream] : streams_) {
    if (!stream.queue.empty()) oldest_queued = std::min(oldest_queued, stream.queue.front().sequence);
  }
  for (auto& [id, stream] : streams_) {
    while (!stream.history.empty() && stream.history.front().known_from <= oldest_queued) stream.history.pop_front();
  }
  std::erase_if(streams_, [](const auto& entry) {
    return entry.second.destroyed && entry.second.queue.empty() && entry.second.history.empty();
  });
}

// Host functions run one at a time in the order in which they were queued, so nothing can block the oldest.
void Scheduler::serve_host_functions() {
  std::unique_lock lock(mutex_);
  while (true) {
    host_function_wanted_.wait(lock, [this] { return !host_functions_.empty(); });
    host_function_wanted_.wait_for(lock, kHostFunctionDelay, [this] { return blocked_by_host_function_; });
    const auto [stream, operation] = host_functions_.front();
    wait(operation->after);

    lock.unlock();
    Footprint unseen;
    running_host_function = true;
    operation->run(unseen);
    running_host_function = false;
    lock.lock();

    stream->queue.pop_front();
    host_functions_.pop_front();
    ++host_functions_finished_;
    if (host_functions_.empty()) blocked_by_host_function_ = false;
    host_function_finished_.notify_all();
  }
}

// A program may wait for the device without a CUDA call, by watching pinned memory.
void Scheduler::serve_overdue_work() {
  Clock overdue;
  while (true) {
    std::this_thread::sleep_for(kOverdueAfter);
    const std::lock_guard lock(mutex_);
    advance(overdue);
    overdue.clear();
    for (const auto& [id, stream] : streams_) merge(overdue, stream.clock);
  }
}

}  // namespace ptxsim
