#pragma once

#include <functional>
#include <list>

#include "base/process.h"

namespace featcache {

/// A file descriptor that a forked child does not inherit, as it is closed there before `fork` returns. For descriptors
/// that promise other processes something which only this process's threads can keep.
class OwnDescriptor {
 public:
  OwnDescriptor() = default;
  /// `open` returns a descriptor or -1, and must not block: forks wait for it. Its `errno` is kept.
  explicit OwnDescriptor(const std::function<int()>& open);
  OwnDescriptor(OwnDescriptor&& other) noexcept { swap(other); }
  OwnDescriptor& operator=(OwnDescriptor&& other) noexcept {
    swap(other);
    return *this;
  }
  ~OwnDescriptor();

  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }

 private:
  void swap(OwnDescriptor& other) noexcept;

  ProcessMark mark_;
  int number_ = -1;
  /// In the process's list, if there is a descriptor.
  std::list<int>::iterator entry_;
};

}  // namespace featcache
