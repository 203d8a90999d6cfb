#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <utility>

#include "base/completion.h"
#include "base/interrupt.h"
#include "base/process.h"
#include "featcache/future.h"
#include "runtime/cuda.h"

namespace featcache {

/// The device's share of an asynchronous call, once all of it is queued.
struct DeviceWork {
  int device = -1;
  cuda::Event done;
  /// Runs after `done`, and throws what the kernels found.
  std::function<void()> check;
};

/// The producer's side of a Future. `note_use(value, stream)` must tell the value's pool about a consumer.
template <class T>
class Promise final : public detail::FutureState<T> {
 public:
  void set_value(T value, DeviceWork work = {}) {
    const Lock lock(mutex_);
    value_ = std::move(value);
    work_ = std::move(work);
    settled_ = true;
    changed_.notify_all();
  }

  void set_error(const std::exception_ptr& error) {
    const Lock lock(mutex_);
    error_ = error;
    settled_ = true;
    changed_.notify_all();
  }

  /// Sets the error if there is one, and otherwise the result of `make` or what that throws.
  template <class Make>
  void settle_with(const Make& make, std::exception_ptr error) noexcept {
    if (!error) error = error_of([&] { set_value(make()); });
    if (error) set_error(error);
  }

  /// The one consumer's side. When its last copy is dropped so is the value, even if the producer is not yet gone.
  static Future<T> future(const std::shared_ptr<Promise>& promise, std::shared_ptr<const void> source) {
    return {{promise.get(), [promise](Promise*) { promise->drop_value(); }}, std::move(source)};
  }

  bool ready() override {
    mark_.require_own("future");
    const Lock lock(mutex_);
    return settled_ && work_.done.reached();
  }

  T wait() override {
    wait_for_host();
    work_.done.wait();
    if (work_.check) work_.check();
    return value_;
  }

  T on(Stream stream) override {
    wait_for_host();
    if (work_.device >= 0) {
      const cuda::DeviceScope scope(work_.device, stream);
      work_.done.precede(stream);
      note_use(value_, stream);
    }
    return value_;
  }

 private:
  void drop_value() {
    if (mark_.inherited()) return;
    std::optional<T> dropped;  // Freed after the lock is released.
    const Lock lock(mutex_);
    dropped.emplace(std::move(value_));
  }

  /// Nothing changes after this returns.
  void wait_for_host() {
    mark_.require_own("future");
    const Lock lock(mutex_);
    while (!settled_) wait_interruptibly(changed_, mutex_);
    if (error_) std::rethrow_exception(error_);
  }

  ProcessMark mark_;
  Mutex mutex_;
  Condition changed_;
  bool settled_ GUARDED_BY(mutex_) = false;
  // These are written before `settled_` is set, and are read without the lock once it is.
  T value_;
  DeviceWork work_;
  std::exception_ptr error_;
};

}  // namespace featcache
