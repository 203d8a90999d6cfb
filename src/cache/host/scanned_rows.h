#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cache/host/slot_table.h"
#include "cache/plan/scan_order.h"
#include "storage/row_source.h"

namespace featcache {

/// The rows that a cache above has served several times in a row, and which a scan therefore need not read. It knows
/// them by their places in the ScanOrder, and takes two bits for each row of the table once there is such a row. Any
/// thread may call any method.
class ServedAbove {
 public:
  explicit ServedAbove(int64_t num_rows) : num_rows_(num_rows) {}

  /// Both lists are ascending. The batch asked for the first, and had the second read in vain.
  void note_batch(std::span<const uint64_t> asked_keys, std::span<const uint32_t> unasked);
  /// A copy of the state, which is quick to ask.
  class View {
   public:
    [[nodiscard]] bool contains(int64_t place) const {
      return streaks_ != nullptr && streak_of(streaks_, place) == kLongStreak;
    }

   private:
    friend class ServedAbove;
    const std::atomic<uint8_t>* streaks_ = nullptr;
  };
  [[nodiscard]] View view();

 private:
  static constexpr unsigned kLongStreak = 3;
  static unsigned streak_of(const std::atomic<uint8_t>* streaks, int64_t id) {
    return streaks[id / 4].load(std::memory_order_relaxed) >> (id % 4 * 2) & 3;
  }
  void set_streak(int64_t id, unsigned streak) REQUIRES(mutex_);

  int64_t num_rows_;
  Mutex mutex_;
  std::vector<std::atomic<uint8_t>> streaks_ GUARDED_BY(mutex_);
};

/// The cold rows of one batch, which a scan reads into rows of the cache's pool. One thread at a time may use it.
class ScannedRows {
 public:
  /// Lists those of the ids that are neither cached, nor updated, nor served above. The ids are packed, and below 2^32.
  ScannedRows(std::shared_ptr<SlotTable> table, const Array& ids, uint16_t member, const HostSource& source,
              ServedAbove& above);
  ScannedRows(const ScannedRows&) = delete;
  ScannedRows& operator=(const ScannedRows&) = delete;
  ~ScannedRows() { release(); }

  /// Those of its ids in the ScanOrder, distinct and ascending.
  [[nodiscard]] std::span<const uint32_t> places() const { return places_; }
  /// By place: its row of the pool, or kNoSlot.
  [[nodiscard]] std::span<int32_t> rows() const { return {elements<int32_t>(rows_), places_.size()}; }

  /// The ids of a request that it has no current row for, and their positions.
  struct Others {
    Array ids;
    Array positions;
  };
  /// Once all rows have been read: writes the addresses of those that the request wants, and lets the cache keep the
  /// frequent ones. The request's ids are packed int64, and need not be those that were announced.
  Others serve(const Request& request, std::byte** addresses, const HostSource& source, ServedAbove& above);
  /// As `SlotTable::release`. Later calls do nothing.
  void release(std::vector<cuda::Event> events = {}) noexcept;

 private:
  std::shared_ptr<SlotTable> table_;
  ScanOrder order_;
  Array place_storage_;
  std::span<uint32_t> places_;
  Array rows_;
};

}  // namespace featcache
