// Orders and merges the reads of one file, by the elevator algorithm (C-SCAN).
//
// A cursor moves through the file in ascending order and starts again at the end. A request joins wherever the cursor
// is and is served within one round. So requests that overlap in time share their reads, and the more of them there
// are, the closer together the wanted rows lie.
//
// Each piece of a request is first *unplanned*, then part of exactly one extent, and then *settled*. The request
// completes when its last piece is settled. That holds for a request that has failed too, whose remaining pieces go
// into an extent without being read.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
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
  /// Requests are served one after the other, as they are long runs that would gain nothing from sharing reads.
  bool in_order = false;
  /// The disk may write straight to the rows' memory. Only for data with checksums: on older kernels, a fork during
  /// such a read can leave the parent with pages that it never reaches.
  bool in_place = false;

  /// Longer rows are cut into pieces of this size, which one read can always cover.
  [[nodiscard]] int64_t max_piece_bytes() const { return max_read_bytes - 2 * alignment; }
};

/// The rows that one caller wants. Any thread may call any method.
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
  [[nodiscard]] bool failed() const { return failed_; }
  /// The first error is the one that is reported. Some piece must still be unsettled.
  void fail(const std::exception_ptr& error);
  /// Counts pieces as done with. Settling the last one calls the completion.
  void settle(int64_t count);

 private:
  Array storage_;
  std::span<Piece> pieces_;  // By ascending offset.
  std::atomic<int64_t> unsettled_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  Completion done_;
};

/// One read, and the pieces that it covers. Without parts there is nothing to read, but it must still be settled.
struct Extent {
  struct Part {
    int64_t offset;
    int64_t bytes;
    std::byte* target;
    RowRequest* request;
  };
  /// How many of a request's pieces the extent settles.
  struct Share {
    std::shared_ptr<RowRequest> request;
    int64_t pieces;
  };

  /// It has room for some parts and shares from the start, so that planning gets on even without memory.
  Extent();

  /// If the parts make up the whole read and lie side by side in aligned memory, the disk can write straight to that.
  /// Otherwise this is null.
  [[nodiscard]] std::byte* whole_target(int64_t alignment) const;
  /// Copies the parts that lie within the first `valid_bytes` of the read, from `data` to their targets.
  void copy_parts(const std::byte* data, int64_t valid_bytes) const;
  /// Fails the requests of the parts that lie beyond `valid_bytes`, if there is an error, and settles all pieces.
  void settle(int64_t valid_bytes, const std::exception_ptr& error);

  int64_t offset = 0;
  int64_t bytes = 0;
  /// Where the wanted bytes end. Padding after them may lie past the end of the file.
  int64_t wanted_end = 0;
  std::vector<Part> parts;
  std::vector<Share> shares;
};

/// Not thread-safe. It calls no completion, so its caller may hold a lock.
class Elevator {
 public:
  explicit Elevator(const ReadGeometry& geometry);

  void add(std::shared_ptr<RowRequest> request);
  /// Whether every piece has been planned.
  [[nodiscard]] bool empty() const { return waiting_.empty() && active_.empty(); }
  /// Writes the next read into a settled extent. There must be one.
  void plan_next(Extent& extent) noexcept;
  /// Fails every request that has unplanned pieces.
  void fail_all(const std::exception_ptr& error);

 private:
  /// How far a request has been planned.
  struct Progress {
    std::shared_ptr<RowRequest> request;
    /// Counts the requests in the order in which they became active.
    int64_t arrival = 0;
    int64_t unplanned = 0;
    /// The next piece: its index, its offset, and the round in which the cursor gets there.
    int64_t next = 0;
    int64_t offset = 0;
    int64_t round = 0;
    /// The number of the last extent that has pieces of the request, and the index of its share there.
    int64_t last_extent = -1;
    size_t share = 0;
  };

  static bool comes_later(const Progress& a, const Progress& b);
  void activate_waiting();
  [[nodiscard]] int64_t piece_bytes(int64_t offset) const;
  /// Returns false, with nothing changed, if the request's next piece needs a read of its own.
  bool add_next_piece(Extent& extent, const Progress& progress) const;
  /// Moves the request on top of the heap to the place of its next piece, or drops it if it has none.
  void advance_top();

  ReadGeometry geometry_;
  std::list<std::shared_ptr<RowRequest>> waiting_;
  std::vector<Progress> active_;  // A heap, with the next piece on top.
  int64_t arrivals_ = 0;
  int64_t extents_ = 0;
  int64_t round_ = 0;
  int64_t cursor_ = -1;  // The offset of the last piece planned.
};

}  // namespace featcache
