#include "bench/levers.h"

#include <algorithm>
#include <cmath>

namespace featcache::tools {
namespace {

/// Reads that are longer than this on average are limited by the disk's bandwidth, and shorter ones by its IOPS.
constexpr int64_t kLongReadBytes = 32 << 10;
constexpr double kLeastSpeedUp = 1.1;
/// What works for more than this share of an epoch is its limit.
constexpr double kBusy = 0.75;

/// By what factor the misses would fall if the caches held twice the rows. It takes the hit rate to be a power of the
/// share of the table that is cached, which holds for evenly wanted rows and for power laws.
double gain_of_twice_the_rows(double hit_rate, double cached_share) {
  if (hit_rate <= 0 || cached_share <= 0 || cached_share >= 1) return 1;
  const double exponent = std::log(hit_rate) / std::log(cached_share);
  return (1 - hit_rate) / std::max(1 - hit_rate * std::pow(2, exponent), 0.01);
}

}  // namespace

Limit limit_of(const JobResult& result) {
  const EpochResult& last = result.epochs.back();
  if (last.seconds - last.wait_seconds > kBusy * last.seconds) return Limit::kConsumer;
  if (last.cpu_seconds > kBusy * last.seconds * static_cast<double>(result.num_cpus)) return Limit::kCpu;
  const bool reads = last.disk_bytes > 0 && last.misses > 0;
  return !reads || last.loader_seconds > kBusy * last.seconds ? Limit::kLoader : Limit::kDisk;
}

std::vector<Lever> levers_for(const JobResult& result) {
  if (limit_of(result) != Limit::kDisk) return {};
  const EpochResult& last = result.epochs.back();
  const double busy_seconds = std::max(last.seconds - last.wait_seconds, last.loader_seconds);
  // No lever makes the job faster than it is without waiting.
  const double ceiling = last.seconds / (result.from_memory ? result.from_memory->seconds : busy_seconds);

  const TierStats& host = result.tiers.end()[-2];
  const TierStats& disk = result.tiers.back();
  const auto share = [](int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); };
  const int64_t missed_bytes = last.misses * (disk.capacity_bytes / disk.capacity_rows);
  const bool scans = 2 * host.swept_rows > host.misses;
  // A scan serves twice the batches in a round if it has twice the memory.
  const double larger_cache = (scans ? 2 : 1) * gain_of_twice_the_rows(1 - share(last.misses, last.rows),
                                                                       share(host.capacity_rows, disk.capacity_rows));
  const bool limited_by_bandwidth = last.disk_bytes > kLongReadBytes * last.disk_reads;

  std::vector<Lever> levers;
  const auto add = [&](const char* name, const char* advice, double gain) {
    if (const double speed_up = std::min(gain, ceiling); speed_up >= kLeastSpeedUp)
      levers.push_back({name, advice, speed_up});
  };
  if (result.pack_seconds) {
    add("second_disk", "a second --packed folder, on another such disk", 2);
  } else {
    const double saved_bytes = share(last.disk_bytes, missed_bytes);
    const double saved_reads = share(kLongReadBytes * last.disk_reads, missed_bytes);
    add("packed", "--packed FOLDER, if samples may repeat", std::max(saved_bytes, saved_reads));
  }
  if (result.element_bytes >= 4)
    add("smaller_rows", "rows of half the size, such as float16; `featcache quantize` makes them smaller still",
        larger_cache * (limited_by_bandwidth ? 2 : 1));
  add("larger_cache", "twice the --host-cache", larger_cache);
  std::ranges::sort(levers, std::greater(), &Lever::speed_up);
  return levers;
}

}  // namespace featcache::tools
