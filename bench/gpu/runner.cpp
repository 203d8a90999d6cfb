#include "runner.h"

#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"
#include "runtime/cuda_error.h"

namespace featcache::bench {
namespace {

double rounded(double value) { return std::round(value * 100) / 100; }

void print_line(const nlohmann::ordered_json& line) {
  fmt::print("{}\n", line.dump());
  std::fflush(stdout);
}

}  // namespace

Runner::Runner(Settings settings) : settings_(std::move(settings)) {
  print_line({{"device", gpu_name(0)}, {"cuda", cuda::versions().runtime}});
  cudaStream_t stream = nullptr;
  cuda::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  stream_.reset(stream, cudaStreamDestroy);
}

void Runner::require_equal(const Array& actual, const Array& expected, const std::string& what) const {
  const Array a = actual.to("cpu", stream());
  const Array b = expected.to("cpu", stream());
  if (a.shape() != b.shape() || std::memcmp(a.data(), b.data(), byte_size(a.shape(), a.dtype())) != 0)
    fail<Error>("{} gave a wrong result", what);
}

// Wall time, so the host's share counts wherever it holds the device up. A few calls are queued at once, as in a
// trainer.
Runner::Timing Runner::time_once(const Work& work, size_t& turn) const {
  constexpr int kQueued = 8;
  constexpr double kSeconds = 0.03;
  double host_seconds = 0;
  const auto queue_and_wait = [&] {
    const Stopwatch host;
    for (int call = 0; call < kQueued; ++call) work(turn++);
    host_seconds += host.seconds();
    cuda::synchronize(stream());
  };
  for (int warm_up = 0; warm_up < 2; ++warm_up) queue_and_wait();
  host_seconds = 0;
  const Stopwatch clock;
  double calls = 0;
  for (; clock.seconds() < kSeconds; calls += kQueued) queue_and_wait();
  return {clock.seconds() * 1e6 / calls, host_seconds * 1e6 / calls};
}

std::vector<Runner::Timing> Runner::time_in_turns(const std::vector<Work>& works, int rounds) const {
  std::vector<std::vector<Timing>> timings(works.size());
  size_t turn = 0;
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < works.size(); ++i) timings[i].push_back(time_once(works[i], turn));
  }
  std::vector<Timing> medians;
  for (std::vector<Timing>& of_work : timings) {
    std::ranges::sort(of_work, {}, &Timing::microseconds);
    medians.push_back(of_work[of_work.size() / 2]);
  }
  return medians;
}

nlohmann::ordered_json Runner::sweep(const Case& timed, const Knob& knob) const {
  const Tuning defaults = tuning();
  nlohmann::ordered_json times;
  for (const int value : knob.values) {
    tuning().*knob.member = value;
    timed.check();
    nlohmann::ordered_json& time = times[std::to_string(value)];
    if (!settings_.untimed) time = rounded(time_in_turns({timed.work}, 1)[0].microseconds);
  }
  tuning() = defaults;
  return times;
}

void Runner::run(const Case& timed) const {
  timed.check();
  std::vector<Work> works{timed.work};
  for (const Baseline& baseline : timed.baselines) works.push_back(baseline.work);
  nlohmann::ordered_json line = timed.description;
  if (settings_.untimed) {
    for (const Work& work : works) work(0);
    cuda::synchronize(stream());
  } else {
    const std::vector<Timing> timings = time_in_turns(works, 5);
    line["us"] = rounded(timings[0].microseconds);
    line["host_us"] = rounded(timings[0].host_microseconds);
    double fastest = INFINITY;
    for (size_t i = 1; i < timings.size(); ++i) {
      line["baseline_us"][timed.baselines[i - 1].name] = rounded(timings[i].microseconds);
      fastest = std::min(fastest, timings[i].microseconds);
    }
    if (!timed.baselines.empty()) line["ratio"] = rounded(fastest / timings[0].microseconds);
  }
  if (settings_.sweep) {
    for (const Knob& knob : timed.knobs) line["sweep_us"][knob.name] = sweep(timed, knob);
  }
  print_line(line);
}

}  // namespace featcache::bench
