#pragma once

#include <functional>
#include <span>
#include <vector>

#include "io/file.h"

namespace featcache {

/// The scratch file of an external sort by bucket. Records of one size are added in *runs*, each sorted by bucket, and
/// are then taken a bucket at a time. Memory is needed only for a cursor in each run.
class SpilledRuns {
 public:
  SpilledRuns(File scratch, int64_t record_bytes) : file_(std::move(scratch)), record_bytes_(record_bytes) {}

  void start_run();
  /// Within a run the buckets must not descend.
  void add(int64_t bucket, const void* records, int64_t count);

  /// The lowest bucket that has not been taken and has records, or nothing.
  [[nodiscard]] std::optional<int64_t> next_bucket() const;
  /// Reads the records of that bucket in the order in which they were added, as many at a time as fit the buffer, and
  /// calls `visit` with their number. Records from two calls of `add` never come together.
  void take_next_bucket(std::span<std::byte> buffer, const std::function<void(int64_t)>& visit);

 private:
  /// The records of one `add`. In the file they follow this description.
  struct Segment {
    int64_t bucket = 0;
    int64_t count = 0;
  };
  struct Run {
    /// The next to be taken, which starts at `offset`. It is valid if that is before `end`.
    Segment next;
    int64_t offset = 0;
    int64_t end = 0;
  };

  File file_;
  int64_t record_bytes_;
  std::vector<Run> runs_;
};

}  // namespace featcache
