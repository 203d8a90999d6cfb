#include "base/own_descriptor.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <new>

namespace featcache {
namespace {

struct OpenDescriptors {
  /// Held across a fork, so that the child's list is exactly what is open.
  std::mutex mutex;
  std::list<int> numbers;
};

OpenDescriptors& open_descriptors() {
  static OpenDescriptors& instance = *new OpenDescriptors();  // Outlives features in static storage.
  [[maybe_unused]] static const bool registered = [] {
    const auto close_all = [] {
      for (const int number : instance.numbers) close(number);
      instance.numbers.clear();
      instance.mutex.unlock();
    };
    if (pthread_atfork([] { instance.mutex.lock(); }, [] { instance.mutex.unlock(); }, close_all) != 0)
      throw std::bad_alloc();
    return true;
  }();
  return instance;
}

}  // namespace

OwnDescriptor::OwnDescriptor(const std::function<int()>& open) {
  int error = 0;
  {
    OpenDescriptors& all = open_descriptors();
    std::list<int> entry(1);
    const std::lock_guard lock(all.mutex);
    number_ = entry.front() = open();
    error = errno;
    if (number_ >= 0) {
      entry_ = entry.begin();
      all.numbers.splice(all.numbers.end(), entry);
    }
  }
  errno = error;
}

OwnDescriptor::~OwnDescriptor() {
  if (number_ < 0 || mark_.inherited()) return;
  OpenDescriptors& all = open_descriptors();
  const std::lock_guard lock(all.mutex);
  close(number_);
  all.numbers.erase(entry_);
}

void OwnDescriptor::swap(OwnDescriptor& other) noexcept {
  std::swap(mark_, other.mark_);
  std::swap(number_, other.number_);
  std::swap(entry_, other.entry_);
}

}  // namespace featcache
