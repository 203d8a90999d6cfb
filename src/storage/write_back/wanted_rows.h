#pragma once

#include "runtime/arrays.h"

namespace featcache {

/// The rows of a read that have not been found yet, and where each is to go. Copies share the memory of the lists.
class WantedRows {
 public:
  /// Empty, with room for that many.
  explicit WantedRows(int64_t capacity)
      : ids_(Array::empty({capacity}, kInt64)), places_(make_records<std::byte*>(capacity)) {}
  /// The ids are packed int64.
  WantedRows(const Array& ids, const RowMap& out) : WantedRows(ids.size()) {
    for (const int64_t id : ids.values<int64_t>()) add(id, out[size_]);
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] Array ids() const { return slice(ids_, 0, size_); }
  [[nodiscard]] RowMap places() const { return RowMap::listed(places_.data()); }

  void add(int64_t id, std::byte* place) {
    elements<int64_t>(ids_)[size_] = id;
    elements<std::byte*>(places_)[size_++] = place;
  }
  /// Calls take(id, place) for each in turn, and keeps those for which that returns false.
  template <class Take>
  void offer_to(const Take& take) {
    const auto* ids = elements<int64_t>(ids_);
    auto* const* places = elements<std::byte*>(places_);
    for (int64_t i = 0, count = std::exchange(size_, 0); i < count; ++i) {
      if (!take(ids[i], places[i])) add(ids[i], places[i]);
    }
  }

 private:
  Array ids_;
  Array places_;
  int64_t size_ = 0;
};

}  // namespace featcache
