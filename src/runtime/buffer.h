// Pooled memory. A batch's buffers are reused by later batches, which spares page faults, pinning and cudaMalloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/process.h"
#include "runtime/cuda.h"
#include "runtime/memory_account.h"

namespace featcache {

/// Memory that is not pooled and has the exact size, aligned to 256 bytes or more. For what lives as long as a cache.
std::shared_ptr<std::byte> allocate_exact(int64_t bytes, Placement where);

/// Gives memory of the current device that is usable in the order of `stream`. Once that is dropped, the allocator may
/// at once hand it out again for the same stream. It may be called on any thread, and throws a MemoryError.
using DeviceAllocator = std::shared_ptr<std::byte> (*)(int device, int64_t bytes, Stream stream);
/// From now on, device arrays come from a framework's allocator in place of the pool, so that the process has one store
/// of idle memory. Null goes back to the pool.
void set_device_allocator(DeviceAllocator allocator);

/// How long an array is used. It matters only while its stream is captured in a CUDA graph.
enum class Lifetime {
  /// The caller may keep it. Replays would write to it after it has been dropped, so only a DeviceAllocator, which
  /// knows of its framework's graphs, can make one.
  kOpen,
  /// It is dropped before the operation returns. The graph gets memory of its own for it.
  kScratch,
};
/// Whether an array of Lifetime::kOpen can be made during a capture.
bool can_allocate_in_capture();

namespace detail {

/// A block that returns to its pool when it is dropped, and is handed out again only once no queued work can touch it.
class Buffer {
 public:
  /// A stream that may still touch the block.
  struct Use {
    uint64_t stream_id = 0;
    /// After it the stream is done with the block. Until the block is dropped, a device block's owner may queue more.
    std::optional<cuda::Event> end;
  };
  struct Block {
    std::shared_ptr<std::byte> memory;
    int64_t bytes = 0;
    /// For device memory, the first is the stream that it was allocated for.
    std::vector<Use> uses;
  };

  /// Device memory is usable in the order of `stream`, and counts as used on it. Host memory is usable at once.
  Buffer(int64_t bytes, Placement where, Stream stream, Lifetime lifetime, MemoryUse use = MemoryUse::kArrays);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] std::byte* data() const { return block_.memory.get(); }
  /// At least what was asked for.
  [[nodiscard]] int64_t bytes() const { return block_.bytes; }

  /// Protects work on the stream. For device memory that is all work queued until the buffer is dropped; for pinned
  /// memory it is the work queued so far. The stream's device must be current.
  void used_on(Stream stream);
  /// The same for pinned memory, and work whose end is known already.
  void used_until(const cuda::Event& end);

  /// What a DeviceAllocator returned. Null for any other block.
  [[nodiscard]] std::shared_ptr<std::byte> borrowed_memory() const {
    return source_ == Source::kAllocator ? block_.memory : nullptr;
  }

 private:
  enum class Source { kUnpooled, kPool, kAllocator };

  void take_device_block(int64_t bytes, Stream stream, Lifetime lifetime);

  Source source_ = Source::kUnpooled;
  ProcessMark mark_;
  Placement where_;
  std::mutex mutex_;
  Block block_;
  MemoryCharge charge_;
};

}  // namespace detail
}  // namespace featcache
