// What would speed up a job that waits for its disk.
#pragma once

#include "bench/job.h"

namespace featcache::tools {

struct Lever {
  const char* name;
  const char* advice;
  /// An estimate, from the last epoch.
  double speed_up;
};

/// The best first. There are none unless the disk was the limit.
std::vector<Lever> levers_for(const JobResult& result);

}  // namespace featcache::tools
