// What limits a job, and what would speed up one that waits for its disk.
#pragma once

#include "bench/job.h"

namespace featcache::tools {

enum class Limit {
  kDisk,
  /// All cores were busy, wherever the work fell.
  kCpu,
  /// The one thread that samples and requests the rows.
  kLoader,
  /// Batches were ready before they were wanted.
  kConsumer,
};

/// Of the last epoch.
Limit limit_of(const JobResult& result);

struct Lever {
  const char* name;
  const char* advice;
  /// An estimate, from the last epoch.
  double speed_up;
};

/// The best first. There are none unless the disk was the limit.
std::vector<Lever> levers_for(const JobResult& result);

}  // namespace featcache::tools
