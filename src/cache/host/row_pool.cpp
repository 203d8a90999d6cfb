#include "cache/host/row_pool.h"

#include <algorithm>
#include <bit>

#include "runtime/buffer.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

/// Four batches in flight, each of which evicts the whole cache.
constexpr int64_t kMaxSparesPerSlot = 4;

int chunk_bits_for(const CacheLayout& layout) {
  const int64_t rows = std::min(kHugePageBytes / std::max<int64_t>(layout.row_bytes, 1), layout.slots());
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(rows, 1)))) - 1;
}

}  // namespace

RowPool::RowPool(const CacheLayout& layout, Placement where)
    : where_(where),
      row_bytes_(layout.row_bytes),
      chunk_bits_(chunk_bits_for(layout)),
      slot_chunks_(ceil_div(layout.slots(), int64_t{1} << chunk_bits_)),
      num_chunks_(slot_chunks_),
      chunks_(std::min(slot_chunks_ * (layout.uses_per_set > 0 ? 1 + kMaxSparesPerSlot : 1),
                       (int64_t{INT32_MAX} + 1) >> chunk_bits_)),
      memory_{allocate_exact(layout.slots() * row_bytes_, where)},
      // The pages for spares are touched only once there are any.
      state_memory_(allocate_exact((std::ssize(chunks_) << chunk_bits_) * int64_t{sizeof(uint32_t)}, Placement::cpu())),
      states_(reinterpret_cast<uint32_t*>(state_memory_.get())) {
  for (int64_t chunk = 0; chunk < slot_chunks_; ++chunk)
    chunks_[chunk] = memory_[0].get() + (chunk << chunk_bits_) * row_bytes_;
  std::fill_n(states_, layout.slots(), kInSlot);
}

RowPool::Spares RowPool::allocate_spares(int64_t rows) const {
  const int64_t chunks = ceil_div(rows, int64_t{1} << chunk_bits_);
  return {allocate_exact((chunks << chunk_bits_) * row_bytes_, where_), chunks};
}

void RowPool::add(Spares spares) {
  const int64_t chunks = std::min(spares.chunks, room() >> chunk_bits_);
  if (chunks == 0) return;
  memory_.push_back(std::move(spares.memory));
  for (int64_t chunk = 0; chunk < chunks; ++chunk)
    chunks_[num_chunks_ + chunk] = memory_.back().get() + (chunk << chunk_bits_) * row_bytes_;
  const int64_t first = num_chunks_ << chunk_bits_;
  num_chunks_ += chunks;
  for (int64_t row = num_chunks_ << chunk_bits_; row-- > first;) add_spare(static_cast<int32_t>(row));
}

}  // namespace featcache
