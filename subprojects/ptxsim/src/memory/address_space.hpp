// All memory that a device can reach.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "settings.hpp"

namespace ptxsim {

/// What fresh memory and registers hold, so that a missing initialisation does not pass for zero.
constexpr uint8_t kGarbage = 0xa5;

enum class MemoryKind { kDevice, kManaged, kPinned, kRegistered, kVariable };

struct Allocation {
  uint64_t base = 0;
  uint64_t bytes = 0;
  MemoryKind kind = MemoryKind::kDevice;
  int device = 0;
  uint64_t serial = 0;
  bool live = true;
  std::byte* data = nullptr;   ///< Differs from `base` for device memory, whose addresses the host cannot read.
  uint8_t* written = nullptr;  ///< One flag per byte, or null where initialisation is not tracked.
  uint64_t device_writes = 0;  ///< Changes whenever queued work writes here.

  bool on_host() const { return kind == MemoryKind::kPinned || kind == MemoryKind::kRegistered; }
  bool on_one_device() const { return kind == MemoryKind::kDevice || kind == MemoryKind::kVariable; }
  bool contains(uint64_t address, uint64_t count) const {
    return address - base < bytes && count <= bytes - (address - base);
  }
  std::byte* at(uint64_t address) const { return data + (address - base); }
  uint8_t* written_at(uint64_t address) const { return written + (address - base); }
};

/// Addresses that it hands out are never reused and have gaps between them, so a stray access names its allocation.
class AddressSpace {
 public:
  /// These return null when the device, or the allowance of pinned memory, is full.
  Allocation* allocate(MemoryKind kind, int device, uint64_t bytes);
  Allocation* register_host(void* memory, int device, uint64_t bytes);
  void release(Allocation& allocation);

  /// The live allocation that holds all of these bytes.
  Allocation* find(uint64_t address, uint64_t bytes = 1);
  bool overlaps_allocation(uint64_t address, uint64_t bytes) const;

  /// Whether the address is in or near an allocation, live or freed, and so cannot be the program's own memory.
  bool is_reserved(uint64_t address) const;

  /// As in "offset 8 of a 64-byte device allocation".
  std::string describe(uint64_t address) const;

  /// Why `find` finds nothing.
  std::string explain_miss(uint64_t address) const;

  /// Allocations made from now on have at least this serial number.
  uint64_t next_serial() const { return next_serial_; }
  uint64_t free_device_bytes(int device) const { return settings().device_bytes - device_used_[device]; }

 private:
  bool charge(const Allocation& allocation);
  void refund(const Allocation& allocation);
  uint64_t* account(const Allocation& allocation);
  uint64_t reserve(uint64_t bytes);
  Allocation* insert(Allocation allocation);
  const Allocation* nearest(uint64_t address) const;

  std::map<uint64_t, Allocation> allocations_;
  std::array<uint64_t, kMaxDevices> device_used_{};
  uint64_t pinned_used_ = 0;
  uint64_t next_serial_ = 0;
  uint64_t arena_next_ = 0;
  uint64_t arena_end_ = 0;
};

}  // namespace ptxsim
