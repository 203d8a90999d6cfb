// The idle blocks of one placement. Any thread may call any method.
#pragma once

#include <list>

#include "base/mutex.h"
#include "runtime/buffer.h"

namespace featcache {

class Pool {
 public:
  using Block = detail::Buffer::Block;

  static Pool& of(Placement where);
  explicit Pool(Placement where) : where_(where) {}

  /// A block that no queued work can touch, other than work on the stream with this id.
  Block take(int64_t bytes, std::optional<uint64_t> stream_id);
  void give_back(Block block);
  /// For a block of a DeviceAllocator's. That knows only of the block's first stream, so the pool keeps the block until
  /// its other streams are done with it. A use on a stream of the library's is ended at once, as its owner may be gone
  /// and never call `seal`.
  void return_to_allocator(Block block);

  /// Ends the stream's use of dropped blocks that another stream may want. That is not done when a block is dropped, as
  /// a user's stream may be gone by then. The device must be current.
  void seal(Stream stream, uint64_t stream_id);

  /// Returns whether there was anything to free. It may wait for the device's work, but a thread that is short of
  /// memory may call it while another captures a CUDA graph. So it keeps the allocator's blocks whose uses have no
  /// event yet.
  bool free_idle();
  /// Gives those back too. It synchronises the whole device, which CUDA forbids while any of its streams is captured.
  void return_all_to_allocator();

 private:
  struct Idle {
    Idle(Block idle_block, Placement where, int64_t shortages_so_far, int64_t takes_so_far)
        : block(std::move(idle_block)),
          charge(MemoryUse::kIdle, where, block.bytes),
          shortages(shortages_so_far),
          takes(takes_so_far) {}
    Idle(const Idle&) = delete;
    Idle& operator=(const Idle&) = delete;
    ~Idle();

    Block block;
    MemoryCharge charge;
    /// `shortages_` and `takes_` when it was dropped.
    int64_t shortages;
    int64_t takes;
  };
  /// Declared before a lock, so that the slow freeing happens after that is released.
  using Discarded = std::list<Idle>;

  std::list<Idle>::iterator find_free(int64_t bytes, std::optional<uint64_t> stream_id) REQUIRES(mutex_);
  void discard_oldest(Discarded& discarded) REQUIRES(mutex_);

  Placement where_;
  Mutex mutex_;
  /// The newest first.
  std::list<Idle> idle_ GUARDED_BY(mutex_);
  /// Those of `return_to_allocator`, without their first use. The oldest first.
  std::list<Block> borrowed_ GUARDED_BY(mutex_);
  int64_t idle_bytes_ GUARDED_BY(mutex_) = 0;
  int64_t used_bytes_ GUARDED_BY(mutex_) = 0;
  int64_t peak_bytes_ GUARDED_BY(mutex_) = 0;
  /// How often `take` was called, and found no free block.
  int64_t takes_ GUARDED_BY(mutex_) = 0;
  int64_t shortages_ GUARDED_BY(mutex_) = 0;
};

}  // namespace featcache
