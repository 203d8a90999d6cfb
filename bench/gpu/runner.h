// Times cases beside their baselines, and prints the results.
#pragma once

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "featcache/featcache.h"
#include "runtime/tuning.h"

namespace featcache::bench {

inline constexpr Placement kGpu = Placement::cuda(0);

struct Settings {
  [[nodiscard]] bool includes(const std::string& group) const {
    return groups.empty() || std::ranges::count(groups, group) > 0;
  }

  bool small = false;
  bool untimed = false;
  bool sweep = false;
  std::vector<std::string> groups;
  int64_t large_table_gib = 0;
};

/// Queues one call. `turn` counts up, so that calls can take several inputs in turn and find none in the L2 cache.
using Work = std::function<void(size_t turn)>;

struct Baseline {
  std::string name;
  Work work;
};

/// One of the kernels' sizes, and the values that a sweep gives it.
struct Knob {
  const char* name;
  int Tuning::* member;
  std::vector<int> values;
};

struct Case {
  /// What is timed. The figures are added to it.
  nlohmann::ordered_json description;
  Work work;
  /// Throws if the work gives a wrong result. A sweep repeats it for each variant.
  std::function<void()> check;
  std::vector<Baseline> baselines = {};
  std::vector<Knob> knobs = {};
};

class Runner {
 public:
  /// Prints a line that names the device.
  explicit Runner(Settings settings);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  /// The size of an input: `real`, or `simulated` if inputs are to be small.
  [[nodiscard]] int64_t size(int64_t real, int64_t simulated) const { return settings_.small ? simulated : real; }
  /// A stream like a trainer's, on which all work is queued.
  [[nodiscard]] Stream stream() const { return stream_.get(); }

  /// Throws unless the arrays hold the same bytes, once the stream is done.
  void require_equal(const Array& actual, const Array& expected, const std::string& what) const;
  /// Prints the case's line. `ratio` is the time of the fastest baseline over that of the work.
  void run(const Case& timed) const;

 private:
  struct Timing {
    double microseconds = 0;
    /// Of those, the time until the call returned.
    double host_microseconds = 0;
  };

  [[nodiscard]] Timing time_once(const Work& work, size_t& turn) const;
  /// For each work, the median of rounds in which they take turns.
  [[nodiscard]] std::vector<Timing> time_in_turns(const std::vector<Work>& works, int rounds) const;
  [[nodiscard]] nlohmann::ordered_json sweep(const Case& timed, const Knob& knob) const;

  Settings settings_;
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace featcache::bench
