// The PTXSIM_* environment variables. README.md describes each.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace ptxsim {

constexpr int kMaxDevices = 16;

struct Settings {
  std::optional<std::vector<int>> capabilities;  ///< Unset: one device that runs whatever the binary holds.
  int driver_version = 0;
  uint64_t device_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t seed = 0;  ///< Zero: no pre-emption.
  bool print_counts = false;
  bool misuse_returns_error = false;
  bool check_streams = true;
  bool check_uninitialised = true;
  bool check_shared_races = true;
};

/// Read on first use and never destroyed. A value that makes no sense stops the program.
const Settings& settings();

}  // namespace ptxsim
