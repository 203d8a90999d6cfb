#include "io/disk_speed.h"

#include <algorithm>
#include <cstring>

#include "base/portable.h"
#include "base/stopwatch.h"
#include "io/row_reader.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

struct Trial {
  int64_t read_bytes;
  int64_t max_reads;
  int depth;
};

double reads_per_second(Reader& reader, int64_t file_bytes, const Trial& trial, std::byte* staging) {
  constexpr double kMaxSeconds = 0.05;
  int64_t pushed = 0;
  const auto push = [&](uint64_t tag) {
    const uint64_t block = scale_to(random_word(trial.read_bytes, pushed++), file_bytes / trial.read_bytes);
    reader.push(
        {staging + tag * trial.read_bytes, static_cast<int64_t>(block) * trial.read_bytes, trial.read_bytes, tag});
  };
  const Stopwatch clock;
  for (int tag = 0; tag < trial.depth; ++tag) push(tag);
  bool failed = false;
  std::vector<ReadResult> results;
  for (int64_t completed = 0; completed < pushed; completed += std::ssize(results)) {
    results.clear();
    reader.wait(results);
    for (const ReadResult& result : results) {
      failed |= result.result < 0;
      if (!failed && pushed < trial.max_reads && clock.seconds() < kMaxSeconds) push(result.tag);
    }
  }
  return failed ? 0 : static_cast<double>(pushed) / clock.seconds();
}

}  // namespace

DiskSpeed measure_disk(Reader& reader, int64_t file_bytes, int64_t alignment) {
  const Trial small{std::max(kSmallReadBytes, alignment), 4096, kReadDepth};
  const Trial large{kMaxReadBytes, 256, 32};
  const int64_t bytes = std::max(small.read_bytes * small.depth, large.read_bytes * large.depth);
  const std::shared_ptr<std::byte> staging = map_pages(bytes, InChild::kAbsent);
  std::memset(staging.get(), 0, bytes);  // Page faults are not the disk's time.
  return {reads_per_second(reader, file_bytes, small, staging.get()),
          reads_per_second(reader, file_bytes, large, staging.get()) * kMaxReadBytes};
}

int64_t merge_gap_for(const DiskSpeed& speed, int64_t row_bytes) {
  if (speed.reads_per_second <= 0 || speed.bytes_per_second <= 0) return kDefaultMergeGap;
  const double gap =
      speed.bytes_per_second / speed.reads_per_second - static_cast<double>(std::max(kSmallReadBytes, row_bytes));
  return static_cast<int64_t>(std::clamp<double>(gap, 0, kMaxReadBytes / 2.0));
}

}  // namespace featcache
