#include "memory/address_space.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "report.hpp"

namespace ptxsim {
namespace {

constexpr uint64_t kGap = uint64_t{64} << 10;  // A multiple of every page size.
constexpr uint64_t kArenaBytes = uint64_t{4} << 30;
constexpr uint64_t kLargestAllocation = uint64_t{1} << 44;

// Larger allocations stay zero, so that they cost the host only the pages that are used.
constexpr uint64_t kLargestFilled = uint64_t{16} << 20;

void* map(uint64_t fixed_address, uint64_t bytes, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (fixed_address ? MAP_FIXED : 0);
  void* memory = mmap(reinterpret_cast<void*>(fixed_address), bytes, protection, flags, -1, 0);
  if (memory == MAP_FAILED) unsupported(format("the host cannot map %lu more bytes", bytes));
  return memory;
}

const char* name_of(MemoryKind kind) {
  switch (kind) {
    case MemoryKind::kDevice: return "device allocation";
    case MemoryKind::kManaged: return "managed allocation";
    case MemoryKind::kPinned: return "pinned allocation";
    case MemoryKind::kRegistered: return "registered range";
    default: return "device variable";
  }
}

}  // namespace

Allocation* AddressSpace::allocate(MemoryKind kind, int device, uint64_t bytes) {
  Allocation allocation{.bytes = bytes, .kind = kind, .device = device};
  if (!charge(allocation)) return nullptr;
  allocation.base = reserve(bytes);

  const bool tracked = kind == MemoryKind::kDevice && settings().check_uninitialised;
  const uint64_t address = allocation.on_one_device() ? 0 : allocation.base;
  allocation.data = static_cast<std::byte*>(map(address, tracked ? 2 * bytes : bytes, PROT_READ | PROT_WRITE));
  if (tracked) allocation.written = reinterpret_cast<uint8_t*>(allocation.data + bytes);
  if (kind != MemoryKind::kVariable && bytes <= kLargestFilled) std::memset(allocation.data, kGarbage, bytes);
  return insert(allocation);
}

Allocation* AddressSpace::register_host(void* memory, int device, uint64_t bytes) {
  const Allocation allocation{.base = reinterpret_cast<uint64_t>(memory),
                              .bytes = bytes,
                              .kind = MemoryKind::kRegistered,
                              .device = device,
                              .data = static_cast<std::byte*>(memory)};
  return charge(allocation) ? insert(allocation) : nullptr;
}

void AddressSpace::release(Allocation& allocation) {
  refund(allocation);
  allocation.live = false;
  if (allocation.kind == MemoryKind::kRegistered) {
    const uint64_t base = allocation.base;
    allocations_.erase(base);
  } else if (allocation.on_one_device()) {
    munmap(allocation.data, allocation.written ? 2 * allocation.bytes : allocation.bytes);
  } else {
    map(allocation.base, allocation.bytes, PROT_NONE);
  }
}

Allocation* AddressSpace::find(uint64_t address, uint64_t bytes) {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return allocation.live && allocation.contains(address, bytes) ? &allocation : nullptr;
}

bool AddressSpace::overlaps_allocation(uint64_t address, uint64_t bytes) const {
  const auto after = allocations_.lower_bound(address + bytes);
  if (after == allocations_.begin()) return false;
  const Allocation& last = std::prev(after)->second;
  return last.base + last.bytes > address;
}

bool AddressSpace::is_reserved(uint64_t address) const {
  const Allocation* allocation = nearest(address);
  return allocation && allocation->kind != MemoryKind::kRegistered;
}

std::string AddressSpace::describe(uint64_t address) const {
  const Allocation* allocation = nearest(address);
  if (!allocation) return format("address %#lx", address);
  return format("offset %ld of a %lu-byte %s", static_cast<int64_t>(address - allocation->base), allocation->bytes,
                name_of(allocation->kind));
}

std::string AddressSpace::explain_miss(uint64_t address) const {
  const Allocation* allocation = nearest(address);
  if (!allocation) return describe(address) + " is neither device nor pinned memory";
  return (allocation->live ? "out of bounds at " : "use after free at ") + describe(address);
}

// Managed memory can be oversubscribed, and variables are too small to matter.
uint64_t* AddressSpace::account(const Allocation& allocation) {
  if (allocation.on_host()) return &pinned_used_;
  return allocation.kind == MemoryKind::kDevice ? &device_used_[allocation.device] : nullptr;
}

bool AddressSpace::charge(const Allocation& allocation) {
  if (allocation.bytes > kLargestAllocation) return false;
  uint64_t* used = account(allocation);
  if (!used) return true;
  if (*used + allocation.bytes > (allocation.on_host() ? settings().pinned_bytes : settings().device_bytes))
    return false;
  *used += allocation.bytes;
  return true;
}

void AddressSpace::refund(const Allocation& allocation) {
  if (uint64_t* used = account(allocation)) *used -= allocation.bytes;
}

uint64_t AddressSpace::reserve(uint64_t bytes) {
  const uint64_t span = (bytes + kGap - 1) / kGap * kGap + 2 * kGap;
  if (arena_end_ - arena_next_ < span) {
    const uint64_t arena_bytes = std::max(span, kArenaBytes);
    arena_next_ = reinterpret_cast<uint64_t>(map(0, arena_bytes, PROT_NONE));
    arena_end_ = arena_next_ + arena_bytes;
  }
  arena_next_ += span;
  return arena_next_ - span + kGap;
}

Allocation* AddressSpace::insert(Allocation allocation) {
  allocation.serial = next_serial_++;
  return &allocations_.emplace(allocation.base, allocation).first->second;
}

const Allocation* AddressSpace::nearest(uint64_t address) const {
  const auto after = allocations_.upper_bound(address);
  if (after != allocations_.begin()) {
    const Allocation& before = std::prev(after)->second;
    if (address - before.base < before.bytes + kGap) return &before;
  }
  return after != allocations_.end() && after->first - address <= kGap ? &after->second : nullptr;
}

}  // namespace ptxsim
