// Pooled memory. A batch's buffers are reused by later batches, which spares page faults, pinning and cudaMalloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/cuda.h"
#include "core/process.h"

namespace featcache {

/// Memory that is not pooled and has the exact size, aligned to 256 bytes or more. For what lives as long as a cache.
std::shared_ptr<std::byte> allocate_exact(int64_t bytes, Placement where);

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
    std::vector<Use> uses;
  };

  /// Device memory is usable in the order of `stream`, and counts as used on it. Host memory is usable at once.
  Buffer(int64_t bytes, Placement where, Stream stream);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] std::byte* data() const { return block_.memory.get(); }

  /// Protects work on the stream. For device memory that is all work queued until the buffer is dropped; for pinned
  /// memory it is the work queued so far. The stream's device must be current.
  void used_on(Stream stream);

 private:
  ProcessMark mark_;
  Placement where_;
  std::mutex mutex_;
  Block block_;
};

}  // namespace detail
}  // namespace featcache
