// The memory of a host cache's rows.
//
// A slot names a row of the pool, and does not contain it. So a slot can be given to another key while batches in
// flight still use its row: it takes a free row, and the old one becomes free when they are done.
//
// The pool starts with one row per slot. *Spare rows* are added in blocks while announced batches are in flight, and
// stand in for the memory that their leases would otherwise need. The lowest free row is taken first, so
// the last block falls out of use when demand drops, and can be given back.
//
// A row is in one of three states:
//   in a slot     kInSlot is set. It may have pins.
//   pinned only   It has pins and no slot: its slot has moved on, or a lease or a scan took it for a row without one.
//   free          Its state is 0, and its bit is set in the map of free rows.
// A row that is being filled (kFilling) has at least the pin of the claim that fills it.
#pragma once

#include <bit>
#include <cassert>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "cache/cache_layout.h"
#include "runtime/arrays.h"
#include "runtime/buffer.h"

namespace featcache {

/// Not thread-safe, but for `address` and `allocate_spares`. At first slot s has row s, and no row is free.
class RowPool {
 public:
  /// The bits of a row's state. The others count its pins.
  static constexpr uint32_t kFilling = uint32_t{1} << 31;
  static constexpr uint32_t kInSlot = uint32_t{1} << 30;
  static constexpr uint32_t kPins = kInSlot - 1;

  /// A run of rows. The first block is the pool's own, and has neither a buffer nor `last_slots`.
  struct Block {
    std::unique_ptr<detail::Buffer> buffer;
    /// For each row, the last slot that took it.
    Array last_slots;
    int64_t rows = 0;
    int32_t first_row = 0;
    int64_t free_rows = 0;
    /// None of its rows is in a slot.
    bool vacated = true;
  };

  RowPool(const CacheLayout& layout, Placement where);

  [[nodiscard]] std::byte* address(int32_t row) const {
    return chunks_[row >> chunk_bits_].memory + (row & ((1 << chunk_bits_) - 1)) * row_bytes_;
  }
  [[nodiscard]] uint32_t& state(int32_t row) const { return states_[row]; }

  void unpin(int32_t row) {
    assert((states_[row] & kPins) > 0);
    if (--states_[row] == 0) set_free(row);
  }

  /// For the row of a slot that is to have none.
  void leave_slot(int32_t row) {
    states_[row] &= ~kInSlot;
    if (states_[row] == 0) set_free(row);
  }
  /// For a row that a slot names from now on.
  void enter_slot(int32_t row, int32_t slot) {
    states_[row] |= kInSlot;
    const size_t index = chunks_[row >> chunk_bits_].block;
    if (index == 0) return;
    Block& block = blocks_[index];
    elements<int32_t>(block.last_slots)[row - block.first_row] = slot;
    block.vacated = false;
  }

  [[nodiscard]] bool has_free_row() const { return free_rows_ > 0; }
  [[nodiscard]] int64_t free_rows() const { return free_rows_; }
  /// Gives a free row this state. `slot` is the one that will name it, or kNoSlot.
  int32_t take_free_row(uint32_t state, int32_t slot) {
    assert(has_free_row());
    while (free_map_[lowest_free_word_] == 0) ++lowest_free_word_;
    uint64_t& word = free_map_[lowest_free_word_];
    const auto row = static_cast<int32_t>(lowest_free_word_ * 64 + std::countr_zero(word));
    word &= word - 1;
    --blocks_[chunks_[row >> chunk_bits_].block].free_rows;
    --free_rows_;
    states_[row] = state;
    if (slot != kNoSlot) enter_slot(row, slot);
    return row;
  }

  [[nodiscard]] int64_t spare_rows() const { return (num_chunks_ - slot_chunks_) << chunk_bits_; }
  [[nodiscard]] int64_t spare_bytes() const;
  /// How many spare rows may still be added.
  [[nodiscard]] int64_t room() const { return (std::ssize(chunks_) - num_chunks_) << chunk_bits_; }
  [[nodiscard]] Block allocate_spares(int64_t rows) const;
  void add(Block spares);
  /// Gives back blocks from the last, as far as no pins are in the way and `kept_rows` stay free. Rows that are in
  /// slots move to lower blocks first.
  void give_back_spares(int64_t kept_rows, Slot* slots) noexcept;

 private:
  /// Rows are numbered in chunks of a power of two, so that a shift finds their address.
  struct Chunk {
    std::byte* memory = nullptr;
    size_t block = 0;
  };

  void set_free(int32_t row) {
    const auto word = static_cast<size_t>(row) / 64;
    free_map_[word] |= uint64_t{1} << row % 64;
    lowest_free_word_ = std::min(lowest_free_word_, word);
    ++blocks_[chunks_[row >> chunk_bits_].block].free_rows;
    ++free_rows_;
  }
  void vacate_last_block(Slot* slots);

  Placement where_;
  int64_t row_bytes_;
  int chunk_bits_;
  int64_t slot_chunks_;
  int64_t num_chunks_;
  /// Never resized, as `address` takes no lock.
  std::vector<Chunk> chunks_;
  std::shared_ptr<std::byte> own_rows_;
  std::shared_ptr<std::byte> state_memory_;
  uint32_t* states_;
  std::vector<Block> blocks_;
  /// A bit for each row. No word before the lowest has one set.
  std::vector<uint64_t> free_map_;
  size_t lowest_free_word_ = 0;
  int64_t free_rows_ = 0;
};

}  // namespace featcache
