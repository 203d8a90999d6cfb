#include "io/staging.h"

#include <algorithm>
#include <cassert>
#include <vector>

#include "base/mutex.h"
#include "base/portable.h"
#include "base/process.h"
#include "runtime/memory_account.h"
#include "runtime/pages.h"

namespace featcache {

class Staging::Pool {
 public:
  static std::shared_ptr<Pool> shared() {
    struct Holder {
      Mutex mutex;
      std::weak_ptr<Pool> pool GUARDED_BY(mutex);
    };
    Holder& holder = process_instance<Holder>();
    const Lock lock(holder.mutex);
    std::shared_ptr<Pool> pool = holder.pool.lock();
    if (!pool) holder.pool = pool = std::make_shared<Pool>();
    return pool;
  }

  /// Null if the allowance is used up, unless the block is `guaranteed`.
  std::byte* take(bool guaranteed) {
    const Lock lock(mutex_);
    if (!guaranteed && charge_.bytes() - std::ssize(free_) * kMaxReadBytes >= allowance::kStaging) return nullptr;
    if (free_.empty()) grow();
    std::byte* block = free_.back();
    free_.pop_back();
    return block;
  }

  void give_back(std::byte* block) noexcept {
    const Lock lock(mutex_);
    free_.push_back(block);
  }

 private:
  void grow() REQUIRES(mutex_) {
    free_.reserve((charge_.bytes() + kHugePageBytes) / kMaxReadBytes);
    pages_.push_back(map_pages(kHugePageBytes, InChild::kAbsent));
    charge_.set(charge_.bytes() + kHugePageBytes);
    for (int64_t at = 0; at < kHugePageBytes; at += kMaxReadBytes) free_.push_back(pages_.back().get() + at);
  }

  Mutex mutex_;
  std::vector<std::shared_ptr<std::byte>> pages_ GUARDED_BY(mutex_);
  /// It has room for every block.
  std::vector<std::byte*> free_ GUARDED_BY(mutex_);
  MemoryCharge charge_ GUARDED_BY(mutex_){MemoryUse::kStaging, Placement::cpu()};
};

Staging::Staging() : pool_(Pool::shared()) {}

Staging::Buffer Staging::take(int64_t bytes, int64_t alignment) {
  constexpr int64_t kCacheLineBytes = 64;
  assert(bytes <= kMaxReadBytes);
  int64_t start = round_up(used_bytes_, std::max(alignment, kCacheLineBytes));
  if (blocks_[current_].buffers == 0 || start + bytes > kMaxReadBytes) {
    std::byte* memory = pool_->take(blocks_held_ * kMaxReadBytes < allowance::kStagingPerQueue);
    if (memory == nullptr) return {};
    current_ = std::ranges::find(blocks_, 0, &Block::buffers) - blocks_.begin();
    assert(current_ < blocks_.size());
    blocks_[current_].memory = memory;
    ++blocks_held_;
    start = 0;
  }
  used_bytes_ = start + bytes;
  ++blocks_[current_].buffers;
  return {blocks_[current_].memory + start, current_};
}

void Staging::give_back(const Buffer& buffer) noexcept {
  Block& block = blocks_[buffer.block];
  if (--block.buffers > 0) return;
  pool_->give_back(std::exchange(block.memory, nullptr));
  --blocks_held_;
}

}  // namespace featcache
