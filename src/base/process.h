// What survives a fork. A child has none of its parent's threads, and may inherit locks that are held for ever.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

namespace featcache {

/// Differs between a process and each of its ancestors.
uint64_t fork_generation();

/// Remembers the process that it was made in.
class ProcessMark {
 public:
  [[nodiscard]] bool inherited() const { return generation_ != fork_generation(); }
  /// In a forked child, throws an error that says `what` must be made there.
  void require_own(std::string_view what) const;

 private:
  uint64_t generation_ = fork_generation();
};

/// An object that is never destroyed in a forked child, where its destructor could wait for ever.
template <class T, class... Args>
std::shared_ptr<T> make_process_bound(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), [mark = ProcessMark()](T* object) {
    if (!mark.inherited()) delete object;
  });
}

/// One T per process, made on first use. A forked child abandons its parent's and makes its own.
template <class T>
class ProcessLocal {
 public:
  ProcessLocal() = default;
  ProcessLocal(const ProcessLocal&) = delete;
  ProcessLocal& operator=(const ProcessLocal&) = delete;
  ~ProcessLocal() {
    Entry* entry = entry_.load();
    if (entry != nullptr && !entry->mark.inherited()) delete entry;
  }

  /// `make` returns a std::unique_ptr<T>.
  template <class Make>
  T& get(const Make& make) {
    Entry* entry = entry_.load();
    while (entry == nullptr || entry->mark.inherited()) {
      auto fresh = std::make_unique<Entry>();
      fresh->abandoned = entry;
      if (entry_.compare_exchange_strong(entry, fresh.get())) entry = fresh.release();
    }
    const std::lock_guard lock(entry->mutex);
    if (!entry->value) entry->value = make();
    return *entry->value;
  }

  /// Null if this process has not made one.
  T* find() {
    Entry* entry = entry_.load();
    if (entry == nullptr || entry->mark.inherited()) return nullptr;
    const std::lock_guard lock(entry->mutex);
    return entry->value.get();
  }

 private:
  struct Entry {
    ProcessMark mark;
    std::mutex mutex;
    std::unique_ptr<T> value;
    /// The parent's, kept within sight of leak checkers.
    const Entry* abandoned = nullptr;
  };
  std::atomic<Entry*> entry_ = nullptr;
};

/// The process's one T. It is never destroyed, because arrays and features in static storage may need it during exit.
template <class T>
T& process_instance() {
  static auto* const instance = new ProcessLocal<T>();
  return instance->get([] { return std::make_unique<T>(); });
}

}  // namespace featcache
