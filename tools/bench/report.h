#pragma once

#include "bench/job.h"

namespace featcache::tools {

/// Both write to standard output.
void print_tables(const JobResult& result);
void print_json_report(const JobResult& result);

}  // namespace featcache::tools
