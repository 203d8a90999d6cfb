// What the library's memory is used for, and how much of it a loader may take beyond its rows.
#pragma once

#include <cstdint>

#include "featcache/feature.h"

namespace featcache {

/// As the fields of MemoryStats.
enum class MemoryUse { kCache, kSpareRows, kStaging, kArrays, kIdle };

/// Counts bytes in the process's account for as long as it lives.
class MemoryCharge {
 public:
  MemoryCharge(MemoryUse use, Placement where, int64_t bytes = 0) : use_(use), on_device_(where.on_device()) {
    set(bytes);
  }
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;
  ~MemoryCharge() { set(0); }

  void set(int64_t bytes);
  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  MemoryUse use_;
  bool on_device_;
  int64_t bytes_ = 0;
};

/// The account of the host, or of all devices together.
MemoryStats memory_in_use(bool on_devices);

/// The host memory that a loader may take beyond its caches and the rows of its batches, 100 MB in all, is shared out
/// here. The parts do not peak together: idle blocks and spare rows are the same memory at different times, and samples
/// are kept only if batches are small.
namespace allowance {

/// For reads from all disks. A queue may always have its `kStagingPerQueue`, so that a slow disk cannot stop another.
/// It covers a millisecond of a disk of 8 GB/s. More would slow reads down: a request cannot share those that have
/// started, and their bytes leave the CPU's cache before they are copied.
inline constexpr int64_t kStaging = int64_t{8} << 20;
inline constexpr int64_t kStagingPerQueue = int64_t{2} << 20;
/// By which the pool of arrays may grow beyond the most that was ever in use at once.
inline constexpr int64_t kIdleBlocks = int64_t{24} << 20;
/// A read gets no more spare rows once all host caches together have this much. Those for leases are not limited, as
/// they replace the leases' own memory.
inline constexpr int64_t kSpareRowsForReads = int64_t{12} << 20;
/// Samples of announced batches. Others are drawn a second time.
inline constexpr int64_t kKeptSamples = int64_t{8} << 20;
/// The blocks, ids and addresses of the batches in flight. Fewer batches are read ahead if they would need more.
inline constexpr int64_t kBatchBookkeeping = 40'000'000;
/// What each row of a batch takes of that: its id, slot, address and place in the plan of reads, in two caches.
inline constexpr int64_t kBookkeepingPerRow = 80;
/// A scan fills the cache and the memory of the batches in flight to the last row, so that the parts above do peak
/// together. It leaves an eighth of its memory for them, up to this.
inline constexpr int64_t kLeftUnusedByAScan = int64_t{48} << 20;

}  // namespace allowance
}  // namespace featcache
