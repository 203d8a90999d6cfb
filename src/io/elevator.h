// Plans the reads of a table's rows.
//
// A cursor moves through the file in ascending order and starts again at the end, like a lift. A request joins wherever
// the cursor is and is served within one round. So requests that overlap in time share their reads, and the more of
// them there are, the closer together the wanted rows lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "base/completion.h"
#include "featcache/array.h"
#include "runtime/row_map.h"

namespace featcache {

struct ReadGeometry {
  int64_t data_offset = 0;
  int64_t row_bytes = 0;
  /// Of the offset and size of each read.
  int64_t alignment = 1;
  /// A multiple of the alignment, and at least three times it.
  int64_t max_read_bytes = 0;
  /// Unwanted bytes that are worth reading to save a read.
  int64_t merge_gap_bytes = 0;

  /// Longer rows are cut into pieces of this size, which one read can always cover.
  [[nodiscard]] int64_t max_piece_bytes() const { return max_read_bytes - 2 * alignment; }
};

/// The rows that one caller wants.
class RowRequest {
 public:
  /// A row, or a part of a long one. Laid out as the key-value pair that Highway sorts.
  struct alignas(16) Piece {
    std::byte* target;
    int64_t offset;
  };

  /// Row ids[i] goes to out[i]. There must be at least one id, and rows must not be empty.
  RowRequest(const ReadGeometry& geometry, std::span<const int64_t> ids, const RowMap& out, Completion done);

  [[nodiscard]] std::span<const Piece> pieces() const { return pieces_; }
  [[nodiscard]] bool failed() const { return error_ != nullptr; }
  /// Counts pieces as delivered or, with an error, as lost. Settling the last one calls the completion.
  void settle(int64_t count, const std::exception_ptr& error);

 private:
  Array storage_;
  std::span<Piece> pieces_;  // By ascending offset.
  int64_t unsettled_;
  std::exception_ptr error_;
  Completion done_;
};

/// One read, and the pieces that it covers.
struct Extent {
  struct Part {
    int64_t offset;
    int64_t bytes;
    std::byte* target;
    RowRequest* request;
  };

  int64_t offset = 0;
  int64_t bytes = 0;
  /// Where the wanted bytes end. Padding after them may lie past the end of the file.
  int64_t wanted_end = 0;
  std::vector<Part> parts;
  /// Keeps the requests of the parts alive.
  std::vector<std::shared_ptr<RowRequest>> requests;
};

class Sweep {
 public:
  explicit Sweep(const ReadGeometry& geometry) : geometry_(geometry) {}

  void add(std::shared_ptr<RowRequest> request);
  /// Overwrites `extent` with the next read, or returns false if all is planned. Skips what failed requests still want.
  bool plan_next(Extent& extent);
  /// Fails every piece that is not planned yet.
  void cancel(const std::exception_ptr& error);

 private:
  /// A request's progress.
  struct Rider {
    std::shared_ptr<RowRequest> request;
    int64_t ticket = 0;
    int64_t round = 0;
    int64_t next = 0;
    int64_t unplanned = 0;
    int64_t offset = 0;  // Of the next piece.
    int64_t last_extent = -1;
  };

  static bool comes_later(const Rider& a, const Rider& b);
  void board_waiting();
  [[nodiscard]] int64_t piece_bytes(int64_t offset) const;
  /// Returns false, with nothing changed, if the rider's next piece needs a read of its own.
  bool extend(Extent& extent, Rider& rider) const;

  ReadGeometry geometry_;
  std::deque<std::shared_ptr<RowRequest>> waiting_;
  std::vector<Rider> riders_;  // A heap, with the next piece on top.
  int64_t tickets_ = 0;
  int64_t extents_ = 0;
  int64_t round_ = 0;
  int64_t cursor_ = -1;  // The offset of the last piece planned.
};

}  // namespace featcache
