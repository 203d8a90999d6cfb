#include "base/limits.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/fail.h"
#include "base/portable.h"

namespace featcache {
namespace {

/// "max" and -1 are no limit, and neither is a file that is absent.
int64_t limit_in(std::istream& file) {
  int64_t number = 0;
  return file >> number && number > 0 ? number : 0;
}

void tighten(std::optional<int64_t>& limit, int64_t other) {
  if (other > 0) limit = std::min(limit.value_or(other), other);
}

void read_group(const std::filesystem::path& folder, GroupLimits& limits) {
  const auto number = [&](const char* name) {
    std::ifstream file(folder / name);
    return limit_in(file);
  };
  const auto share = [](int64_t quota, int64_t period) { return period > 0 ? ceil_div(quota, period) : 0; };
  tighten(limits.memory_bytes, number("memory.max"));
  tighten(limits.memory_bytes, number("memory.limit_in_bytes"));
  std::ifstream both(folder / "cpu.max");
  const int64_t quota = limit_in(both);
  tighten(limits.cpus, share(quota, limit_in(both)));
  tighten(limits.cpus, share(number("cpu.cfs_quota_us"), number("cpu.cfs_period_us")));
}

}  // namespace

GroupLimits GroupLimits::read(const std::filesystem::path& root) {
  GroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is NUMBER:CONTROLLERS:PATH. A container sees its own group at the top, whatever the path says.
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    read_group(folder, limits);
    for (const std::filesystem::path& part : std::filesystem::path(path).relative_path())
      read_group(folder /= part, limits);
  }
  return limits;
}

int64_t host_memory_limit() {
  return std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                  GroupLimits::read().memory_bytes.value_or(INT64_MAX));
}

int64_t usable_cpus() {
  cpu_set_t cpus;
  const int64_t count =
      sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : std::thread::hardware_concurrency();
  return std::clamp<int64_t>(count, 1, GroupLimits::read().cpus.value_or(INT64_MAX));
}

std::string limits_on_threads() {
  std::string limits;
  const auto add = [&](auto resource, const char* what, rlim_t unit) {
    if (rlimit limit = {}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      limits += fmt::format("{} is {}, ", what, limit.rlim_cur / unit);
  };
  add(RLIMIT_AS, "the limit on address space in KiB (ulimit -v)", 1024);
  add(RLIMIT_DATA, "the limit on data in KiB (ulimit -d)", 1024);
  add(RLIMIT_NPROC, "the limit on processes and threads (ulimit -u)", 1);
  return fmt::format("it needs memory for its stack; {}{}a container may limit threads (pids.max)", limits,
                     limits.empty() ? "" : "and ");
}

void require_host_memory(int64_t bytes, const char* doing) {
  static const int64_t limit = host_memory_limit();
  if (bytes > limit) {
    fail<MemoryError>(
        "cannot {} {} bytes: this machine or container has {} bytes of memory; use a smaller cache or smaller batches",
        doing, bytes, limit);
  }
}

}  // namespace featcache
