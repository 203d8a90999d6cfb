// What the process may use: the machine's resources, or less if a container or a batch scheduler says so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace featcache {

/// The tightest of the process's control groups and of those above them, in version 1 or 2.
struct GroupLimits {
  /// `root` holds proc/ and sys/.
  static GroupLimits read(const std::filesystem::path& root = "/");

  std::optional<int64_t> memory_bytes;
  /// A quota of time, rounded up.
  std::optional<int64_t> cpus;
};

int64_t host_memory_limit();
/// At least 1.
int64_t usable_cpus();

/// For a message: the limits that may have kept a thread from starting.
std::string limits_on_threads();

/// For memory that will all be resident. Mapping more than the limit succeeds, and using it gets the process killed.
/// `doing` completes "cannot ... N bytes".
void require_host_memory(int64_t bytes, const char* doing);

}  // namespace featcache
