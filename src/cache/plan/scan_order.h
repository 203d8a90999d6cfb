#pragma once

#include <cstdint>

namespace featcache {

/// The order in which a scan passes a table's rows, which must be at most 2^32. A row's number in it is its *place*.
///
/// With one lane that is its id. A table on several disks is cut into equal lanes, and the places take a row from each
/// in turn. Any stretch of the scan is then a stretch of every lane, and keeps all the disks busy.
class ScanOrder {
 public:
  ScanOrder(int64_t num_rows, int64_t lanes)
      : lanes_(static_cast<uint32_t>(lanes)),
        length_(static_cast<uint32_t>(num_rows / lanes)),
        rows_in_lanes_(lanes > 1 ? num_rows / lanes * lanes : 0) {}

  [[nodiscard]] uint32_t place_of(int64_t id) const {
    const auto narrow = static_cast<uint32_t>(id);
    return id < rows_in_lanes_ ? narrow % length_ * lanes_ + narrow / length_ : narrow;
  }
  [[nodiscard]] uint32_t id_at(uint32_t place) const {
    return place < rows_in_lanes_ ? place % lanes_ * length_ + place / lanes_ : place;
  }

 private:
  uint32_t lanes_;
  uint32_t length_;
  /// The few rows after these keep their ids as their places.
  int64_t rows_in_lanes_;
};

}  // namespace featcache
