#include "cache/host/row_pool.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/buffer.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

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
      chunks_(std::min(slot_chunks_ * (layout.uses_per_set > 0 ? 1 + layout.spares_per_slot : 1),
                       (int64_t{INT32_MAX} + 1) >> chunk_bits_)),
      own_rows_(allocate_exact(layout.slots() * row_bytes_, where)),
      // The pages for spares are touched only once there are any.
      state_memory_(allocate_exact((std::ssize(chunks_) << chunk_bits_) * int64_t{sizeof(uint32_t)}, Placement::cpu())),
      states_(reinterpret_cast<uint32_t*>(state_memory_.get())),
      blocks_(1),
      free_map_(ceil_div(std::ssize(chunks_) << chunk_bits_, 64)) {
  for (int64_t chunk = 0; chunk < slot_chunks_; ++chunk)
    chunks_[chunk].memory = own_rows_.get() + (chunk << chunk_bits_) * row_bytes_;
  std::fill_n(states_, layout.slots(), kInSlot);
}

int64_t RowPool::spare_bytes() const {
  int64_t bytes = 0;
  for (const Block& block : blocks_) bytes += block.buffer ? block.buffer->bytes() : 0;
  return bytes;
}

RowPool::Block RowPool::allocate_spares(int64_t rows) const {
  rows = round_up(rows, int64_t{1} << chunk_bits_);
  // From the pool of arrays, to which they return. So the next batches find them there, as they would a lease's memory.
  auto buffer =
      std::make_unique<detail::Buffer>(rows * row_bytes_, where_, Stream(), Lifetime::kOpen, MemoryUse::kSpareRows);
  // It may be up to twice as large as was asked for.
  rows = buffer->bytes() / row_bytes_ >> chunk_bits_ << chunk_bits_;
  Block block{.buffer = std::move(buffer), .last_slots = Array::empty({rows}, kInt32), .rows = rows};
  std::fill_n(elements<int32_t>(block.last_slots), rows, kNoSlot);
  return block;
}

void RowPool::add(Block spares) {
  spares.rows = std::min(spares.rows, room());
  if (spares.rows == 0) return;
  spares.first_row = static_cast<int32_t>(num_chunks_ << chunk_bits_);
  const Block& block = blocks_.emplace_back(std::move(spares));
  for (int64_t row = 0; row < block.rows; row += int64_t{1} << chunk_bits_)
    chunks_[num_chunks_++] = {block.buffer->data() + row * row_bytes_, blocks_.size() - 1};
  std::fill_n(states_ + block.first_row, block.rows, 0);
  for (int64_t row = 0; row < block.rows; ++row) set_free(static_cast<int32_t>(block.first_row + row));
}

void RowPool::vacate_last_block(Slot* slots) {
  Block& block = blocks_.back();
  block.vacated = true;
  for (int64_t i = 0; i < block.rows; ++i) {
    const auto row = static_cast<int32_t>(block.first_row + i);
    const int32_t slot = elements<int32_t>(block.last_slots)[i];
    if (slot == kNoSlot || slots[slot].row != row) continue;
    if ((states_[row] & kFilling) != 0) {
      block.vacated = false;
      continue;
    }
    // Those who have pinned the row go on using it where it is.
    const int32_t moved = slots[slot].row = take_free_row(states_[row] & ~kPins, slot);
    assert(moved < block.first_row);
    std::memcpy(address(moved), address(row), row_bytes_);
    states_[row] &= kPins;
    if (states_[row] == 0) set_free(row);
  }
}

void RowPool::give_back_spares(int64_t kept_rows, Slot* slots) noexcept {
  // With that many free rows, the lower blocks have one for each row of the last that is not free.
  while (blocks_.size() > 1 && free_rows_ >= blocks_.back().rows + kept_rows) {
    if (!blocks_.back().vacated) vacate_last_block(slots);
    const int64_t rows = blocks_.back().rows;
    if (blocks_.back().free_rows < rows) return;
    free_rows_ -= rows;
    num_chunks_ -= rows >> chunk_bits_;
    for (int64_t row = blocks_.back().first_row, end = row + rows; row < end; ++row)
      free_map_[row / 64] &= ~(uint64_t{1} << row % 64);
    blocks_.pop_back();
  }
}

}  // namespace featcache
