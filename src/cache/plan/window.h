// The batches that a cache has been told to expect.
//
// A batch is *waiting* from its announcement until the window has room for it. It then *enters*: it gets the next
// sequence number, and the cache notes which rows it will use. It leaves when its read arrives, when it is found
// withdrawn, or when it *expires*: its announcer has paused while others go on, or has passed it over too often.
//
// Invariants: the batches that have entered come before those that wait, in the order of their numbers; the numbers
// span less than kMaxWindow; and `live_` is set for exactly those numbers, modulo kMaxWindow.
#pragma once

#include <array>
#include <functional>
#include <list>

#include "cache/cache_layout.h"
#include "table/request.h"

namespace featcache {

/// Not thread-safe.
class Window {
 public:
  struct Batch {
    AnnouncedBatch announced;
    /// Packed and checked. Only a GpuCache is given any on a device. The cache may drop them once the batch has
    /// entered.
    Array ids;
    int64_t count = 0;
    /// Negative until it has entered.
    int64_t sequence = -1;
    /// How many later batches of its announcer were read before it.
    int64_t overtaken = 0;
    /// How many batches of other announcers have been read since the last of its own.
    int64_t sat_out = 0;
  };

  /// A pipeline's batches expire when it has sat out more than this many. Fewer are a loader that cuts in, and cost
  /// about what it does to start a scan anew.
  static constexpr int64_t kPatience = 8;

  /// Batches enter while those that have entered hold fewer ids than this.
  explicit Window(int64_t capacity_ids) : capacity_ids_(capacity_ids) {}

  /// The ids may be left out if the cache will not note their uses.
  void add(const AnnouncedBatch& announced, const Array& ids);
  /// Takes the batch out, if it is here.
  void arrive(const AnnouncedBatch& announced);
  void forget_withdrawn();
  /// Does that, and calls `enter` for each batch that now has room. A batch for which that throws has entered.
  void advance(const std::function<void(Batch&)>& enter);

  [[nodiscard]] bool empty() const { return batches_.empty(); }
  [[nodiscard]] int64_t announced_ids() const { return announced_ids_; }
  /// Of the ids that it still holds.
  [[nodiscard]] int64_t id_bytes() const;
  [[nodiscard]] LiveBatches live_batches() const { return {live_.data(), static_cast<uint16_t>(first_sequence())}; }
  /// Whether a batch has left before an earlier one.
  [[nodiscard]] bool has_gaps() const { return next_sequence_ - first_sequence() != entered_; }

 private:
  using Position = std::list<Batch>::iterator;

  [[nodiscard]] int64_t first_sequence() const { return entered_ > 0 ? batches_.front().sequence : next_sequence_; }
  Position erase(Position batch);

  int64_t capacity_ids_;
  std::list<Batch> batches_;
  int64_t announced_ids_ = 0;
  int64_t entered_ = 0;
  int64_t entered_ids_ = 0;
  int64_t next_sequence_ = 1;
  std::array<uint8_t, kMaxWindow> live_ = {};
};

}  // namespace featcache
