#include "table/update_queue.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "base/serial_queue.h"
#include "base/unheard.h"
#include "runtime/arrays.h"
#include "runtime/promise.h"

namespace featcache {
namespace {

/// A caller that is faster than the disk waits here, and does not fill the memory.
constexpr int64_t kMaxWaitingBytes = int64_t{256} << 20;
/// An update may wait for its inputs or for the disk, and a few that do must not hold up other tables.
constexpr int kUpdateThreads = 8;

}  // namespace

/// The end of an asynchronous update.
class UpdateQueue::Outcome final : public detail::FutureState<void> {
 public:
  /// Allocates nothing, as an update that has happened must not be reported as failed.
  void settle(const std::exception_ptr& error) {
    error_ = error;
    error ? promise_.set_error(error) : promise_.set_value(std::move(no_value_));
  }
  [[nodiscard]] bool was_seen() const { return seen_; }

  /// Only once it is settled.
  [[nodiscard]] const std::exception_ptr& error() const { return error_; }

  bool ready() override { return promise_.ready(); }
  void wait() override {
    const std::exception_ptr error = error_of([this] { promise_.wait(); });
    if (!error) return;
    // A wait that was interrupted has seen nothing.
    if (promise_.ready() && error == error_) seen_ = true;
    std::rethrow_exception(error);
  }
  void on(Stream /*stream*/) override { wait(); }

 private:
  Promise<Array> promise_;
  Array no_value_;
  std::exception_ptr error_;
  std::atomic<bool> seen_ = false;
};

class UpdateQueue::State {
 public:
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    tasks_.wait_until_empty();
    run_unattended([this] { print_unheard("a table was dropped after an update had failed", take_unseen_failure()); });
  }

  /// Blocks while too much is waiting already.
  void reserve(int64_t bytes) {
    const Lock lock(room_mutex_);
    while (waiting_bytes_ >= kMaxWaitingBytes) room_changed_.wait(room_mutex_);
    waiting_bytes_ += bytes;
  }

  void give_back(int64_t bytes) {
    const Lock lock(room_mutex_);
    waiting_bytes_ -= bytes;
    room_changed_.notify_all();
  }

  /// Only from a task, like `take_unseen_failure`.
  void note_failure(const std::shared_ptr<Outcome>& outcome) {
    // A caller that drops every future must not fill the memory with failures.
    bool has_first = false;
    std::erase_if(failures_, [&](const std::shared_ptr<Outcome>& failure) {
      const bool is_abandoned = failure.use_count() == 1;
      if (failure->was_seen()) return true;
      if (!is_abandoned || !std::exchange(has_first, true)) return false;
      note_further_failure(*failure);
      return true;
    });
    failures_.push_back(outcome);
  }

  /// Returns the first error that nobody has seen, or null. Only one can be thrown, so it prints how many followed.
  std::exception_ptr take_unseen_failure() {
    std::exception_ptr first;
    for (const std::shared_ptr<Outcome>& failure : std::exchange(failures_, {})) {
      if (failure->was_seen()) continue;
      if (first) note_further_failure(*failure);
      if (!first) first = failure->error();
    }
    if (const int64_t count = std::exchange(further_failures_, 0); count > 0)
      print_unheard(fmt::format("{} updates failed unseen, one of them", count + 1), std::exchange(further_error_, {}));
    return first;
  }

  void add(UpdateListener& listener) {
    const Lock lock(listeners_mutex_);
    listeners_.push_back(&listener);
  }

  void remove(UpdateListener& listener) {
    const Lock lock(listeners_mutex_);
    std::erase(listeners_, &listener);
  }

  void notify_listeners(const Update& update) {
    const Lock lock(listeners_mutex_);
    for (UpdateListener* listener : listeners_) {
      if (const std::exception_ptr error = error_of([&] { listener->updated(update); })) listener->distrust_all(error);
    }
  }

  void distrust_copies() {
    const Lock lock(listeners_mutex_);
    for (UpdateListener* listener : listeners_) listener->distrust_all(nullptr);
  }

  size_t num_listeners() {
    const Lock lock(listeners_mutex_);
    return listeners_.size();
  }

  SerialQueue& tasks() { return tasks_; }

 private:
  void note_further_failure(const Outcome& failure) {
    ++further_failures_;
    further_error_ = failure.error();
  }

  Mutex room_mutex_;
  Condition room_changed_;
  int64_t waiting_bytes_ GUARDED_BY(room_mutex_) = 0;
  std::vector<std::shared_ptr<Outcome>> failures_;
  /// Those that nobody can see any more, beyond the first in `failures_`, and the error of one of them.
  int64_t further_failures_ = 0;
  std::exception_ptr further_error_;
  Mutex listeners_mutex_;
  std::vector<UpdateListener*> listeners_ GUARDED_BY(listeners_mutex_);
  /// Last, as they use the rest.
  SerialQueue tasks_{shared_threads<UpdateQueue, kUpdateThreads>()};
};

UpdateQueue::UpdateQueue(UpdateTarget& target) : target_(target) {}

UpdateQueue::~UpdateQueue() = default;

UpdateQueue::State& UpdateQueue::state() {
  return state_.get([this] {
    if (has_pending()) {
      fail<Error>(
          "an update was under way when this process was forked, so its rows may be torn; flush before forking");
    }
    return std::make_unique<State>();
  });
}

void UpdateQueue::require_open() const {
  if (closed_) fail<ValueError>("the table is closed");
}

void UpdateQueue::write(State& state, const UpdateRequest& request) {
  require_open();
  Update update = request.resolve();
  Editor(target_, state).write(update);
}

void UpdateQueue::Editor::write(Update& update) {
  if (update.size() == 0 && update.step == 0) return;
  target_.write(update);
  if (update.size() > 0) notify(update);
}

void UpdateQueue::Editor::notify(const Update& update) { state_.notify_listeners(update); }

size_t UpdateQueue::Editor::num_listeners() const { return state_.num_listeners(); }

void UpdateQueue::Editor::distrust_copies() { state_.distrust_copies(); }

void UpdateQueue::edit(const std::function<void(Editor&)>& work) {
  State& own = state();
  ++pending_;
  const std::exception_ptr error = error_of([&] {
    own.tasks().run([&] {
      require_open();
      Editor editor(target_, own);
      work(editor);
    });
  });
  --pending_;
  if (error) std::rethrow_exception(error);
}

void UpdateQueue::apply(const UpdateRequest& request) {
  edit([&](Editor& editor) {
    Update update = request.resolve();
    editor.write(update);
  });
}

std::shared_ptr<detail::FutureState<void>> UpdateQueue::apply_async(UpdateRequest request) {
  State& own = state();
  const int64_t bytes = request.bytes();
  auto outcome = std::make_shared<Outcome>();
  Task task = [this, &own, bytes, outcome, inputs = std::make_optional(std::move(request))]() mutable {
    const std::exception_ptr error = error_of([&] { write(own, *inputs); });
    inputs.reset();  // Before anyone hears that the update is done.
    own.give_back(bytes);
    --pending_;
    if (error && error_of([&] { own.note_failure(outcome); })) print_unheard("an update failed", error);
    outcome->settle(error);
  };
  own.reserve(bytes);
  ++pending_;
  if (const std::exception_ptr error = error_of([&] { own.tasks().post(std::move(task)); })) {
    own.give_back(bytes);
    --pending_;
    std::rethrow_exception(error);
  }
  return outcome;
}

void UpdateQueue::settle(const std::function<void()>& work) {
  State& own = state();
  own.tasks().run([&] {
    const std::exception_ptr error = error_of(work);
    if (const std::exception_ptr failure = own.take_unseen_failure()) {
      print_unheard("the table was not synced either", error);
      std::rethrow_exception(failure);
    }
    if (error) std::rethrow_exception(error);
  });
}

void UpdateQueue::flush() {
  settle([this] {
    if (!closed_) target_.sync();
  });
}

void UpdateQueue::close() {
  settle([this] {
    if (!closed_.exchange(true)) target_.release_files();
  });
}

void UpdateQueue::run_between_updates(const std::function<void()>& work) { state().tasks().run(work); }

void UpdateQueue::wait_for_pending() {
  if (has_pending()) state().tasks().run([] {});
}

void UpdateQueue::start_later(const void* owner, std::function<void()> start, Completion fail) {
  state().tasks().post(
      [start = std::move(start), fail = std::move(fail)] {
        if (const std::exception_ptr error = error_of(start)) fail(error);
      },
      owner);
}

void UpdateQueue::cancel(const void* owner) noexcept {
  if (State* own = state_.find()) own->tasks().cancel(owner);
}

void UpdateQueue::add_listener(UpdateListener& listener) { state().add(listener); }

void UpdateQueue::add_listener_after_pending(UpdateListener& listener) {
  State& own = state();
  if (!has_pending()) return own.add(listener);
  own.tasks().post([&own, &listener] { own.add(listener); }, &listener);
}

void UpdateQueue::remove_listener(UpdateListener& listener) noexcept {
  cancel(&listener);
  if (State* own = state_.find()) own->remove(listener);
}

}  // namespace featcache
