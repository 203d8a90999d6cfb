#include "bench/job.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <numeric>

#include "base/fail.h"
#include "base/limits.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "bench/verifier.h"
#include "common/progress.h"
#include "common/scratch_folder.h"
#include "dataset/generate.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"

namespace featcache::tools {
namespace {

void choose_device(const JobOptions& options, JobResult& result) {
  if (options.device) {
    result.device = *options.device;
    if (result.device.on_device()) result.device_name = gpu_name(result.device.device);
  } else {
    std::string first_problem;
    for (int device = 0; device < std::max(num_gpus(), 1) && !result.device.on_device(); ++device) {
      try {
        result.device_name = gpu_name(device);
        result.device = Placement::cuda(device);
      } catch (const Error& error) {
        if (device == 0) first_problem = error.what();
      }
    }
    if (!first_problem.empty())
      result.notes.push_back(fmt::format("Running on {}: {}.", result.device.name(), first_problem));
  }
  if (result.device.on_device()) return cuda::set_device(result.device.device);
  result.device_name = fmt::format("{} thread{}", num_threads(), num_threads() == 1 ? "" : "s");
  if (options.gpu_cache) result.notes.emplace_back("--gpu-cache has no effect on the CPU.");
}

std::shared_ptr<Feature> stack_tiers(const Dataset& data, const JobOptions& options, Capacity host_cache,
                                     Placement device) {
  const bool lookahead = options.lookahead != 0;
  std::shared_ptr<Feature> host =
      HostCache::create(data.features, host_cache, {options.policy, device.on_device(), lookahead, !options.no_sweeps});
  if (!device.on_device()) return host;
  return GpuCache::create(host, options.gpu_cache.value_or(kDefaultGpuCache),
                          {device.device, options.policy, lookahead});
}

Graph place_graph(const Graph& graph, JobResult& result) {
  try {
    return graph.without_edge_ids().to(result.device);
  } catch (const MemoryError&) {
    result.notes.emplace_back("Sampling on the CPU: the graph does not fit on the GPU.");
    return graph;
  }
}

/// A mean over each block in turn, the first straight from the caches' slots.
std::vector<Array> aggregate(const Batch& batch) {
  const TraceSpan span("aggregate");
  const SpmmOptions mean{.reduce = Reduce::kMean};
  std::vector<Array> layers;
  layers.reserve(batch.blocks.size());
  for (const Graph& block : batch.blocks) {
    layers.push_back(layers.empty() ? spmm(block, batch.lease, mean) : spmm(block, layers.back(), mean));
  }
  return layers;
}

int64_t peak_rss_bytes() {
  // getrusage would include the peak of the program that started this one.
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024;
}

void forget_peak_memory() {
  release_idle_memory(Placement::cpu());
  std::ofstream("/proc/self/clear_refs") << "5";
}

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

class Job {
 public:
  explicit Job(const JobOptions& options) : options_(options) {
    choose_device(options, result_);
    // The files of a generated graph are deleted as soon as they are open.
    std::optional<ScratchFolder> demo;
    const std::filesystem::path folder = options.dataset.empty() ? generate_demo(demo.emplace()) : options.dataset;
    DiskOptions disk = options.disk;
    result_.updating = options.update_fraction > 0;
    if (result_.updating) disk.updates = update_folder_.emplace() / "updates";
    data_ = Dataset::open(folder, disk);
    if (!data_.features) fail<ValueError>("the dataset {} has no features; import it with --features", folder.string());
    if (data_.train.size() == 0) fail<ValueError>("the dataset {} has no training nodes", folder.string());
    if (options.verify) verifier_.emplace(data_, options.fanouts);

    const DType dtype = data_.features->dtype();
    aggregating_ = dtype == kFloat16 || dtype == kBFloat16 || dtype == kFloat32 || dtype == kFloat64;
    if (!aggregating_)
      result_.notes.push_back(fmt::format("Rows of {} are read, but cannot be aggregated.", dtype.name()));
    const Shape& row_shape = data_.features->row_shape();
    result_.row_bytes = std::accumulate(row_shape.begin(), row_shape.end(), dtype.bytes, std::multiplies());
    result_.num_nodes = data_.graph.num_nodes();
    result_.num_edges = data_.graph.num_edges();
    for (const Array* part : {&data_.graph.indptr(), &data_.graph.indices()})
      result_.graph_bytes += part->size() * part->dtype().bytes;
  }

  [[nodiscard]] bool fits_well(Capacity host_cache) const {
    const int64_t table_bytes = data_.features->num_rows() * result_.row_bytes;
    return std::min(host_cache.bytes(table_bytes), table_bytes) <= host_memory_limit() / 2;
  }

  /// Once.
  JobResult run(Capacity host_cache) {
    features_ = stack_tiers(data_, options_, host_cache, result_.device);
    if (options_.warm_start) {
      const Stopwatch clock;
      int64_t slots = 0;
      for (const TierStats& tier : features_->stats().tiers)
        slots = tier.name.ends_with("cache") ? std::max(slots, tier.capacity_rows) : slots;
      features_->warm_up(nodes_by_degree(data_.graph, slots));
      release_idle_memory(Placement::cpu());
      result_.warm_up_seconds = clock.seconds();
    }
    const std::vector<TierStats> warmed = features_->stats().tiers;
    Loader loader(place_graph(data_.graph, result_), features_, data_.train,
                  {.fanouts = options_.fanouts,
                   .batch_size = options_.batch_size,
                   .labels = data_.labels,
                   .max_batches = options_.batches,
                   .seed = options_.seed,
                   .sampling = options_.sampling,
                   .lookahead = options_.lookahead});
    Progress progress;
    for (int64_t epoch = 0; epoch < options_.epochs; ++epoch) result_.epochs.push_back(run_epoch(loader, progress));
    result_.tiers = features_->stats().tiers;
    for (size_t tier = 0; tier < warmed.size(); ++tier) {
      result_.tiers[tier].hits -= warmed[tier].hits;
      result_.tiers[tier].misses -= warmed[tier].misses;
    }
    result_.loader = loader.stats();
    result_.verified = options_.verify;
    result_.peak_rss_bytes = peak_rss_bytes();
    return result_;
  }

 private:
  /// About 120 MB.
  std::filesystem::path generate_demo(const ScratchFolder& parent) {
    result_.notes.emplace_back("No dataset was given, so a random graph was generated.");
    generate_dataset(parent / "demo", {.nodes = 200'000, .seed = options_.seed});
    release_idle_memory(Placement::cpu());  // Or it would count towards the job's memory.
    return parent / "demo";
  }

  EpochResult run_epoch(Loader& loader, Progress& progress) {
    const std::string title = fmt::format("epoch {}/{}", result_.epochs.size() + 1, options_.epochs);
    const int64_t refreshed_before = loader.stats().refreshed_rows;
    const TierStats disk_before = data_.features->stats().tiers.back();
    const Stopwatch clock;
    EpochResult epoch{.misses = -host_misses(), .page_faults = -page_faults()};
    for (const Batch& batch : loader) {
      consume(batch);
      if (result_.updating) epoch.updated_rows += update(batch);
      ++epoch.batches;
      epoch.rows += batch.input_nodes.size();
      for (const Graph& block : batch.blocks) epoch.edges += block.num_edges();
      result_.max_batch_rows = std::max(result_.max_batch_rows, batch.input_nodes.size());
      progress.show(title, epoch.batches, loader.num_batches(), static_cast<double>(epoch.rows) / clock.seconds());
    }
    if (result_.updating) {
      const Stopwatch flush_clock;
      features_->flush();
      result_.update_seconds += flush_clock.seconds();
    }
    epoch.refreshed_rows = loader.stats().refreshed_rows - refreshed_before;
    epoch.seconds = clock.seconds();
    const TierStats disk = data_.features->stats().tiers.back();
    epoch.disk_reads = disk.disk_reads - disk_before.disk_reads;
    epoch.disk_bytes = disk.disk_bytes - disk_before.disk_bytes;
    epoch.misses += host_misses();
    epoch.page_faults += page_faults();
    return epoch;
  }

  [[nodiscard]] int64_t host_misses() const { return features_->stats().tiers.end()[-2].misses; }

  void consume(const Batch& batch) {
    Stopwatch clock;
    const std::vector<Array> layers = aggregating_ ? aggregate(batch) : std::vector<Array>();
    synchronize(result_.device);
    result_.aggregate_seconds += clock.lap();
    if (!verifier_) return;
    verifier_->check(batch, layers);
    result_.verify_seconds += clock.lap();
  }

  /// Reverses the rows of a random run of the batch's nodes, which gives valid new values whatever the dtype. The lease
  /// is still held, as in a trainer. Returns their number.
  int64_t update(const Batch& batch) {
    const Stopwatch clock;
    const Array& nodes = batch.input_nodes;
    const auto count = static_cast<int64_t>(std::ceil(options_.update_fraction * static_cast<double>(nodes.size())));
    const auto first = static_cast<int64_t>(scale_to(random_word(options_.seed, updates_++), nodes.size() - count + 1));
    const int64_t stride = nodes.strides()[0];
    const Array reversed = relaid(nodes, (first + count - 1) * stride, nodes.dtype(), {count}, {-stride});
    // A failure is reported by the epoch's flush.
    static_cast<void>(features_->update_async(reversed, slice(batch.lease.gather(), first, first + count)));
    result_.update_seconds += clock.seconds();
    if (verifier_) verifier_->note_update(reversed, slice(nodes, first, first + count));
    return count;
  }

  const JobOptions& options_;
  JobResult result_;
  std::optional<ScratchFolder> update_folder_;
  uint64_t updates_ = 0;
  Dataset data_;
  std::shared_ptr<Feature> features_;
  std::optional<Verifier> verifier_;
  bool aggregating_ = false;
};

}  // namespace

std::vector<JobResult> run_jobs(const JobOptions& options, const std::vector<Capacity>& host_caches) {
  const auto damaged = [&](const Error& error) {
    return IoError(fmt::format("the dataset {} is damaged: {}", options.dataset.string(), error.what()));
  };
  try {
    std::vector<JobResult> results;
    results.reserve(host_caches.size());
    for (const Capacity& size : host_caches) {
      // No run may inherit another's updates, counters or memory.
      if (!results.empty()) forget_peak_memory();
      Job job(options);
      if (results.empty() || job.fits_well(size)) results.push_back(job.run(size));
    }
    return results;
  } catch (const IndexError& error) {
    throw damaged(error);
  } catch (const BadOffsets& error) {
    throw damaged(error);
  }
}

}  // namespace featcache::tools
