// The memory of a host cache's rows.
//
// A slot names a row of the pool, and does not contain it. So a slot can be given to another key while batches in
// flight still use its row: it takes a spare row, and the old one becomes spare when they are done. Spare rows stand in
// for the overflow that those batches would otherwise need.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "cache/cache_layout.h"
#include "featcache/device.h"

namespace featcache {

/// Not thread-safe, but for `address` and `allocate_spares`. At first slot s has row s, and there is no spare.
class RowPool {
 public:
  /// The bits of a row's state. The others count its pins.
  static constexpr uint32_t kFilling = uint32_t{1} << 31;
  static constexpr uint32_t kInSlot = uint32_t{1} << 30;
  /// A sweep fetched it, and no batch has asked for it yet.
  static constexpr uint32_t kSwept = uint32_t{1} << 29;
  /// While a sweep is filling it: the sequence number of that sweep's batch, modulo kMaxWindow, plus one.
  static constexpr int kSequenceShift = 18;
  static constexpr uint32_t kSequence = (2 * kMaxWindow - 1) << kSequenceShift;
  static constexpr uint32_t kPins = (uint32_t{1} << kSequenceShift) - 1;
  static_assert((kSequence | kPins) == kSwept - 1);

  struct Spares {
    std::shared_ptr<std::byte> memory;
    int64_t chunks = 0;
  };

  RowPool(const CacheLayout& layout, Placement where);

  [[nodiscard]] std::byte* address(int32_t row) const {
    return chunks_[row >> chunk_bits_] + (row & ((1 << chunk_bits_) - 1)) * row_bytes_;
  }
  [[nodiscard]] uint32_t& state(int32_t row) const { return states_[row]; }

  void unpin(int32_t row) {
    if (--states_[row] == 0) add_spare(row);
  }

  [[nodiscard]] bool has_spare() const { return spares_ > 0; }
  [[nodiscard]] int64_t spares() const { return spares_; }
  int32_t take_spare(uint32_t state) {
    --spares_;
    return std::exchange(first_spare_, static_cast<int32_t>(std::exchange(states_[first_spare_], state)));
  }

  [[nodiscard]] int64_t added_bytes() const { return (num_chunks_ - slot_chunks_) * (row_bytes_ << chunk_bits_); }
  /// How many rows may still be added.
  [[nodiscard]] int64_t room() const { return (std::ssize(chunks_) - num_chunks_) << chunk_bits_; }
  [[nodiscard]] Spares allocate_spares(int64_t rows) const;
  void add(Spares spares);

 private:
  /// The state of a spare is the next one.
  void add_spare(int32_t row) {
    states_[row] = static_cast<uint32_t>(std::exchange(first_spare_, row));
    ++spares_;
  }

  Placement where_;
  int64_t row_bytes_;
  int chunk_bits_;
  int64_t slot_chunks_;
  int64_t num_chunks_;
  /// Never resized, as `address` takes no lock.
  std::vector<std::byte*> chunks_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::shared_ptr<std::byte> state_memory_;
  uint32_t* states_;
  int32_t first_spare_ = kNoSlot;
  int64_t spares_ = 0;
};

}  // namespace featcache
