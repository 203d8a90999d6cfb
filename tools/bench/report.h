#pragma once

#include "bench/job.h"

namespace featcache::tools {

/// Both write to standard output.
void print_tables(const JobResult& result);
void print_json_report(const JobResult& result);
/// For one job with host caches of several sizes.
void print_sweep_table(const std::vector<JobResult>& results);
void print_json_sweep(const std::vector<JobResult>& results);

}  // namespace featcache::tools
