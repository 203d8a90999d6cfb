#include "io/spilled_runs.h"

#include <algorithm>

namespace featcache {

void SpilledRuns::start_run() {
  const int64_t end = runs_.empty() ? 0 : runs_.back().end;
  runs_.push_back({{}, end, end});
}

void SpilledRuns::add(int64_t bucket, const void* records, int64_t count) {
  if (count == 0) return;
  Run& run = runs_.back();
  const Segment segment{bucket, count};
  if (run.offset == run.end) run.next = segment;
  file_.write(&segment, sizeof segment, run.end);
  run.end += sizeof segment;
  file_.write(records, count * record_bytes_, run.end);
  run.end += count * record_bytes_;
}

std::optional<int64_t> SpilledRuns::next_bucket() const {
  std::optional<int64_t> lowest;
  for (const Run& run : runs_) {
    if (run.offset < run.end) lowest = std::min(run.next.bucket, lowest.value_or(INT64_MAX));
  }
  return lowest;
}

void SpilledRuns::take_next_bucket(std::span<std::byte> buffer, const std::function<void(int64_t)>& visit) {
  const std::optional<int64_t> bucket = next_bucket();
  const int64_t room = std::ssize(buffer) / record_bytes_;
  for (Run& run : runs_) {
    while (run.offset < run.end && run.next.bucket == bucket) {
      run.offset += sizeof(Segment);
      for (int64_t left = run.next.count; left > 0; left -= room) {
        const int64_t count = std::min(left, room);
        file_.read(buffer.data(), count * record_bytes_, run.offset);
        run.offset += count * record_bytes_;
        visit(count);
      }
      if (run.offset < run.end) file_.read(&run.next, sizeof run.next, run.offset);
    }
  }
}

}  // namespace featcache
