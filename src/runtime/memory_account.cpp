#include "runtime/memory_account.h"

#include <atomic>
#include <utility>

namespace featcache {
namespace {

std::atomic<int64_t>& balance(MemoryUse use, bool on_devices) {
  static std::atomic<int64_t> balances[2][static_cast<int>(MemoryUse::kIdle) + 1];
  return balances[on_devices ? 1 : 0][static_cast<int>(use)];
}

}  // namespace

void MemoryCharge::set(int64_t bytes) {
  if (const int64_t change = bytes - std::exchange(bytes_, bytes); change != 0)
    balance(use_, on_device_).fetch_add(change, std::memory_order_relaxed);
}

MemoryStats memory_in_use(bool on_devices) {
  return {.cache_bytes = balance(MemoryUse::kCache, on_devices),
          .spare_bytes = balance(MemoryUse::kSpareRows, on_devices),
          .staging_bytes = balance(MemoryUse::kStaging, on_devices),
          .array_bytes = balance(MemoryUse::kArrays, on_devices),
          .idle_bytes = balance(MemoryUse::kIdle, on_devices)};
}

}  // namespace featcache
