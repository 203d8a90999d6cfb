#pragma once

#include <memory>
#include <utility>

#include "featcache/device.h"

namespace featcache {

namespace detail {
template <class T>
class FutureState {
 public:
  virtual ~FutureState() = default;
  virtual bool ready() = 0;
  virtual T wait() = 0;
  virtual T on(Stream stream) = 0;
};
}  // namespace detail

/// The result of an asynchronous call. It keeps its feature alive, may be asked any number of times from any thread,
/// and may be dropped at any moment.
template <class T>
class [[nodiscard]] Future {
 public:
  Future(std::shared_ptr<detail::FutureState<T>> state, std::shared_ptr<const void> source)
      : source_(std::move(source)), state_(std::move(state)) {}

  /// Whether `wait` would return at once.
  [[nodiscard]] bool ready() const { return state_->ready(); }

  /// Blocks until the result is complete, then returns it or throws the call's error.
  T wait() const { return state_->wait(); }

  /// The result, ready in the order of `stream`. Blocks for the host's share of the work, such as disk reads and the
  /// look-up on the device that they follow from, but not for the rest. So a bad id in device memory gives a row of
  /// zeros here, and only `wait` reports it.
  [[nodiscard]] T on(Stream stream) const { return state_->on(stream); }

 private:
  std::shared_ptr<const void> source_;
  std::shared_ptr<detail::FutureState<T>> state_;
};

}  // namespace featcache
