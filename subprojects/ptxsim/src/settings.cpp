#include "settings.hpp"

#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "report.hpp"

namespace ptxsim {
namespace {

[[noreturn]] void reject(const char* variable) {
  unsupported(format("cannot understand %s=%s", variable, std::getenv(variable)));
}

// The comma-separated items of a variable. An empty variable counts as unset.
std::vector<std::string_view> items(const char* variable) {
  const char* value = std::getenv(variable);
  std::vector<std::string_view> found;
  for (std::string_view rest = value ? value : ""; !rest.empty();) {
    found.push_back(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(rest.size(), found.back().size() + 1));
  }
  return found;
}

uint64_t parse_number(const char* variable, std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) reject(variable);
  return value;
}

uint64_t number(const char* variable, uint64_t otherwise) {
  const char* value = std::getenv(variable);
  return value && *value ? parse_number(variable, value) : otherwise;
}

// A number of bytes, with an optional K, M or G.
uint64_t size(const char* variable, uint64_t otherwise) {
  const char* value = std::getenv(variable);
  const std::string_view text = value ? value : "";
  const size_t unit = text.empty() ? text.npos : std::string_view("KMG").find(text.back());
  if (unit == text.npos) return number(variable, otherwise);
  return parse_number(variable, text.substr(0, text.size() - 1)) << 10 * (unit + 1);
}

Settings read_environment() {
  Settings result;
  result.driver_version = number("PTXSIM_DRIVER", 13000);
  result.device_bytes = size("PTXSIM_DEVICE_MEMORY", uint64_t{16} << 30);
  result.pinned_bytes = size("PTXSIM_PINNED_MEMORY", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  result.seed = number("PTXSIM_SEED", 0);
  result.print_counts = number("PTXSIM_STATS", 0) != 0;
  result.misuse_returns_error = number("PTXSIM_RETURN_ERRORS", 0) != 0;

  for (std::string_view device : items("PTXSIM_DEVICES")) {
    if (!result.capabilities) result.capabilities.emplace();
    if (device != "none") result.capabilities->push_back(parse_number("PTXSIM_DEVICES", device));
    if (result.capabilities->size() > kMaxDevices) reject("PTXSIM_DEVICES");
  }
  for (std::string_view check : items("PTXSIM_SKIP")) {
    if (check == "streams") {
      result.check_streams = false;
    } else if (check == "uninitialised") {
      result.check_uninitialised = false;
    } else if (check == "shared-races") {
      result.check_shared_races = false;
    } else {
      reject("PTXSIM_SKIP");
    }
  }
  return result;
}

}  // namespace

const Settings& settings() {
  static const Settings* const instance = new Settings(read_environment());
  return *instance;
}

}  // namespace ptxsim
