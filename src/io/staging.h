// The memory that disks read into, before rows are copied to their places.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "io/reader.h"

namespace featcache {

/// One queue's buffers. They are cut from blocks of kMaxReadBytes, which come from one pool for the whole process and
/// return to it as soon as their reads are done. So an idle disk holds nothing, and small reads share a few blocks.
/// The pool is freed with its last user. Not thread-safe.
class Staging {
 public:
  struct Buffer {
    std::byte* data = nullptr;
    size_t block = 0;
  };

  Staging();

  /// At most kReadDepth at once. It has no data if the pool is used up, which happens only while this queue holds other
  /// buffers. Throws if the system has no memory.
  Buffer take(int64_t bytes, int64_t alignment);
  void give_back(const Buffer& buffer) noexcept;

 private:
  class Pool;
  struct Block {
    std::byte* memory = nullptr;
    int buffers = 0;
  };

  std::shared_ptr<Pool> pool_;
  /// Those without buffers have no memory.
  std::array<Block, kReadDepth> blocks_;
  int64_t blocks_held_ = 0;
  /// The block that buffers are cut from, and how much of it they have taken.
  size_t current_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace featcache
