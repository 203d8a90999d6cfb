#include "base/trace.h"

#include <unistd.h>

#include <chrono>
#include <mutex>

#include "base/completion.h"
#include "base/process.h"

namespace featcache {
namespace {

struct TraceLog {
  std::mutex mutex;
  std::vector<Trace::Event> events;
};

}  // namespace

std::atomic<bool> Trace::on_ = false;

std::vector<Trace::Event> Trace::stop() {
  on_ = false;
  auto& log = process_instance<TraceLog>();
  const std::lock_guard lock(log.mutex);
  return std::exchange(log.events, {});
}

int64_t Trace::now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int64_t Trace::this_thread() { return gettid(); }

void Trace::add(const Event& event) noexcept {
  error_of([&] {
    auto& log = process_instance<TraceLog>();
    const std::lock_guard lock(log.mutex);
    log.events.push_back(event);
  });
}

}  // namespace featcache
