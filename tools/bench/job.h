// The main job: sample, read through the tiers, aggregate. It is built with the public headers alone, so what it
// measures is what a user's program gets.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "featcache/featcache.h"

namespace featcache::tools {

struct JobOptions {
  /// Empty for a generated graph.
  std::filesystem::path dataset;
  /// Nothing for the first GPU that works, or else the CPU.
  std::optional<Placement> device;
  std::vector<int64_t> fanouts{10, 10};
  Sampling sampling;
  int64_t batch_size = 1024;
  Capacity host_cache = "10%";
  std::optional<Capacity> gpu_cache;
  Policy policy = Policy::kLfu;
  /// Nothing for as many batches as the caches have room for.
  std::optional<int64_t> lookahead;
  bool no_sweeps = false;
  bool warm_start = false;
  std::vector<std::filesystem::path> packed;
  int64_t distinct_epochs = 1;
  /// The baseline: the whole table lies in the host's memory, and there is no host cache.
  bool in_memory = false;
  DiskOptions disk;
  int64_t epochs = 3;
  std::optional<int64_t> batches;
  uint64_t seed = 0;
  /// Of each batch's rows.
  double update_fraction = 0;
  bool verify = false;
};
inline constexpr const char* kDefaultGpuCache = "5%";

struct EpochResult {
  double seconds = 0;
  int64_t batches = 0;
  int64_t rows = 0;
  int64_t edges = 0;
  int64_t updated_rows = 0;
  int64_t refreshed_rows = 0;
  int64_t disk_reads = 0;
  int64_t disk_bytes = 0;
  /// Of the rows, those that no cache had.
  int64_t misses = 0;
  int64_t page_faults = 0;
  /// The time that the consumer waited for batches, and that the loader's thread worked.
  double wait_seconds = 0;
  double loader_seconds = 0;
  /// Of all threads together, in the kernel too.
  double cpu_seconds = 0;
};

struct JobResult {
  Placement device;
  std::string device_name;
  /// Choices that were made for the user, and why.
  std::vector<std::string> notes;
  bool is_generated = false;
  /// That the process may use.
  int64_t num_cpus = 1;
  int64_t num_nodes = 0;
  int64_t num_edges = 0;
  int64_t graph_bytes = 0;
  int64_t row_bytes = 0;
  int64_t element_bytes = 0;
  int64_t max_batch_rows = 0;
  std::vector<EpochResult> epochs;
  std::vector<TierStats> tiers;
  LoaderStats loader;
  std::optional<double> warm_up_seconds;
  /// For packing, or for opening what was packed before.
  std::optional<double> pack_seconds;
  double aggregate_seconds = 0;
  double update_seconds = 0;
  bool updating = false;
  double verify_seconds = 0;
  bool verified = false;
  int64_t peak_rss_bytes = 0;
  /// If the job was also run from memory: the last epoch of that.
  std::optional<EpochResult> from_memory;
};

/// What the program does beside the job.
class JobObserver {
 public:
  /// Calls `aggregate`, which returns the mean over each block.
  virtual std::vector<Array> trace(const std::function<std::vector<Array>()>& aggregate) = 0;
  virtual void check(const Batch& batch, const std::vector<Array>& layers) = 0;
  /// nodes[i] has been given the row of sources[i].
  virtual void updated(const Array& nodes, const Array& sources) = 0;
  /// After each batch. Epochs count from 0.
  virtual void show_progress(int64_t epoch, const EpochResult& so_far, int64_t batches) = 0;

 protected:
  ~JobObserver() = default;
};

int64_t row_bytes_of(const Feature& feature);

/// Runs on `result.device`, and fills in the rest of the result. The dataset must have features and training nodes.
void run_job(const Dataset& data, const JobOptions& options, Capacity host_cache, JobObserver& observer,
             JobResult& result);

}  // namespace featcache::tools
