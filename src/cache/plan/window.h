// The batches that a cache has been told to expect.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "cache/cache_layout.h"
#include "featcache/array.h"

namespace featcache {

/// Expires when the user drops the announcement. So a withdrawal runs no code, and a window finds out by itself.
using AnnouncementToken = std::weak_ptr<const void>;

/// Not thread-safe. Batches enter in the order of their announcement, as far as the capacity allows, and get a sequence
/// number.
class Window {
 public:
  struct Batch {
    AnnouncementToken token;
    /// Packed and checked. Only a GpuCache is given any on a device. The cache may drop them once the batch has
    /// entered.
    Array ids;
    int64_t count = 0;
    /// Empty for ids on a device.
    std::optional<uint64_t> fingerprint;
    /// Negative until it has entered.
    int64_t sequence = -1;
    /// How many later batches were read before it.
    int64_t overtaken = 0;
    /// The rows that were fetched for it in advance; negative until that was tried.
    int64_t swept_rows = -1;
  };

  explicit Window(int64_t capacity_ids) : capacity_ids_(capacity_ids) {}

  void add(const AnnouncementToken& token, const Array& ids);
  /// Takes out the earliest batch that looks like these ids, if there is one. Ids on a device are known only by their
  /// number. A mistake costs hits, and nothing else.
  AnnouncementToken arrive(const ArrayView& ids);
  /// Returns the rows that were fetched for it in advance.
  int64_t arrive(const AnnouncementToken& token);
  [[nodiscard]] bool expects(const ArrayView& ids) { return find(ids) != batches_.end(); }
  void forget_withdrawn();
  /// Does that, and calls `enter` for each batch that now has room.
  void advance(const std::function<void(Batch&)>& enter);

  [[nodiscard]] bool empty() const { return batches_.empty(); }
  [[nodiscard]] std::list<Batch>& batches() { return batches_; }
  [[nodiscard]] int64_t announced_ids() const { return announced_ids_; }
  [[nodiscard]] LiveBatches live_batches() const { return {live_.data(), static_cast<uint16_t>(first_sequence())}; }
  /// Whether a batch has left before an earlier one.
  [[nodiscard]] bool has_gaps() const { return next_sequence_ - first_sequence() != entered_; }

 private:
  using Position = std::list<Batch>::iterator;

  [[nodiscard]] int64_t first_sequence() const { return entered_ > 0 ? batches_.front().sequence : next_sequence_; }
  Position find(const ArrayView& ids);
  void take_out_as_read(Position batch);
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
