#include "bench/job.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <numeric>
#include <random>

namespace featcache::tools {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// A copy of `count` rows of the array, where it lies: those from row `first` on, `step` rows apart.
Array rows_from(const Array& array, int64_t first, int64_t count, int64_t step = 1) {
  std::vector<int64_t> positions(count);
  for (int64_t i = 0; i < count; ++i) positions[i] = first + i * step;
  return MemoryFeature::create(array)->read(positions);
}

/// In pinned memory, if a device is to read it.
Array load_table(Feature& rows, Placement device) {
  constexpr int64_t kRowsAtOnce = int64_t{1} << 18;
  Shape shape = rows.row_shape();
  shape.insert(shape.begin(), rows.num_rows());
  const Array table = Array::empty(shape, rows.dtype(), device.on_device() ? Placement::pinned() : Placement::cpu());
  for (int64_t first = 0; first < rows.num_rows(); first += kRowsAtOnce) {
    std::vector<int64_t> ids(shape[0] = std::min(kRowsAtOnce, rows.num_rows() - first));
    std::iota(ids.begin(), ids.end(), first);
    auto* part = static_cast<std::byte*>(table.mutable_view().data()) + first * row_bytes_of(rows);
    rows.read_into(ids, MutableArrayView(part, rows.dtype(), shape));
  }
  return table;
}

std::shared_ptr<Feature> stack_tiers(const Dataset& data, const JobOptions& options, Capacity host_cache,
                                     Placement device) {
  const bool lookahead = options.lookahead != 0;
  std::shared_ptr<Feature> host =
      options.in_memory ? MemoryFeature::create(load_table(*data.features, device))
                        : HostCache::create(data.features, host_cache,
                                            {options.policy, device.on_device(), lookahead, !options.no_sweeps});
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
  const SpmmOptions mean{.reduce = Reduce::kMean};
  std::vector<Array> layers;
  layers.reserve(batch.blocks.size());
  for (const Graph& block : batch.blocks) {
    layers.push_back(layers.empty() ? spmm(block, batch.lease, mean) : spmm(block, layers.back(), mean));
  }
  return layers;
}

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

class Job {
 public:
  Job(const Dataset& data, const JobOptions& options, JobObserver& observer, JobResult& result)
      : data_(data), options_(options), observer_(observer), result_(result), random_(options.seed) {
    result_.updating = options.update_fraction > 0;
    const DType dtype = data_.features->dtype();
    aggregating_ = dtype == kFloat16 || dtype == kBFloat16 || dtype == kFloat32 || dtype == kFloat64;
    if (!aggregating_) result_.notes.push_back("Rows of " + dtype.name() + " are read, but cannot be aggregated.");
    result_.row_bytes = row_bytes_of(*data_.features);
    result_.element_bytes = data_.features->codec() == Codec::kNone ? dtype.bytes : 1;
    result_.num_nodes = data_.graph.num_nodes();
    result_.num_edges = data_.graph.num_edges();
    for (const Array* part : {&data_.graph.indptr(), &data_.graph.indices()})
      result_.graph_bytes += part->size() * part->dtype().bytes;
  }

  void run(Capacity host_cache) {
    features_ = stack_tiers(data_, options_, host_cache, result_.device);
    if (options_.warm_start) {
      const Clock::time_point start = Clock::now();
      int64_t slots = 0;
      for (const TierStats& tier : features_->stats().tiers)
        slots = tier.name.ends_with("cache") ? std::max(slots, tier.capacity_rows) : slots;
      features_->warm_up(nodes_by_degree(data_.graph, slots));
      release_idle_memory(Placement::cpu());
      result_.warm_up_seconds = seconds_since(start);
    }
    Graph graph = place_graph(data_.graph, result_);
    const Clock::time_point start = Clock::now();
    Loader loader(std::move(graph), features_, data_.train,
                  {.fanouts = options_.fanouts,
                   .batch_size = options_.batch_size,
                   .labels = data_.labels,
                   .max_batches = options_.batches,
                   .seed = options_.seed,
                   .sampling = options_.sampling,
                   .lookahead = options_.lookahead,
                   .packed = options_.packed,
                   .distinct_epochs = options_.distinct_epochs});
    if (!options_.packed.empty()) result_.pack_seconds = seconds_since(start);
    const std::vector<TierStats> warmed = features_->stats().tiers;
    for (int64_t epoch = 0; epoch < options_.epochs; ++epoch) result_.epochs.push_back(run_epoch(loader));
    result_.tiers = features_->stats().tiers;
    for (size_t tier = 0; tier < warmed.size(); ++tier) {
      result_.tiers[tier].hits -= warmed[tier].hits;
      result_.tiers[tier].misses -= warmed[tier].misses;
    }
    result_.loader = loader.stats();
  }

 private:
  EpochResult run_epoch(Loader& loader) {
    const LoaderStats before = loader.stats();
    const TierStats disk_before = data_.features->stats().tiers.back();
    const Clock::time_point start = Clock::now();
    EpochResult epoch{.misses = -host_misses(), .page_faults = -page_faults(), .cpu_seconds = -cpu_seconds()};
    for (const Batch& batch : loader) {
      consume(batch);
      if (result_.updating) epoch.updated_rows += update(batch);
      ++epoch.batches;
      epoch.rows += batch.input_nodes.size();
      for (const Graph& block : batch.blocks) epoch.edges += block.num_edges();
      result_.max_batch_rows = std::max(result_.max_batch_rows, batch.input_nodes.size());
      epoch.seconds = seconds_since(start);
      observer_.show_progress(std::ssize(result_.epochs), epoch, loader.num_batches());
    }
    if (result_.updating) {
      const Clock::time_point flush_start = Clock::now();
      features_->flush();
      result_.update_seconds += seconds_since(flush_start);
    }
    const LoaderStats after = loader.stats();
    epoch.refreshed_rows = after.refreshed_rows - before.refreshed_rows;
    epoch.wait_seconds = after.wait_seconds - before.wait_seconds;
    epoch.loader_seconds =
        after.sample_seconds + after.request_seconds - before.sample_seconds - before.request_seconds;
    epoch.seconds = seconds_since(start);
    const TierStats disk = data_.features->stats().tiers.back();
    epoch.disk_reads = disk.disk_reads - disk_before.disk_reads;
    epoch.disk_bytes = disk.disk_bytes - disk_before.disk_bytes;
    epoch.misses += host_misses();
    epoch.page_faults += page_faults();
    epoch.cpu_seconds += cpu_seconds();
    return epoch;
  }

  [[nodiscard]] int64_t host_misses() const {
    return options_.in_memory ? 0 : features_->stats().tiers.end()[-2].misses;
  }

  void consume(const Batch& batch) {
    const Clock::time_point start = Clock::now();
    const std::vector<Array> layers =
        aggregating_ ? observer_.trace([&] { return aggregate(batch); }) : std::vector<Array>();
    synchronize(result_.device);
    result_.aggregate_seconds += seconds_since(start);
    observer_.check(batch, layers);
  }

  /// Reverses the rows of a random run of the batch's nodes, which gives valid new values whatever the dtype. The lease
  /// is still held, as in a trainer. Returns their number.
  int64_t update(const Batch& batch) {
    const Clock::time_point start = Clock::now();
    const Array& nodes = batch.input_nodes;
    const auto count = static_cast<int64_t>(std::ceil(options_.update_fraction * static_cast<double>(nodes.size())));
    const int64_t first = std::uniform_int_distribution<int64_t>(0, nodes.size() - count)(random_);
    const Array reversed = rows_from(nodes, first + count - 1, count, -1);
    // A failure is reported by the epoch's flush.
    static_cast<void>(features_->update_async(reversed, rows_from(batch.lease.gather(), first, count)));
    result_.update_seconds += seconds_since(start);
    observer_.updated(reversed, rows_from(nodes, first, count));
    return count;
  }

  const Dataset& data_;
  const JobOptions& options_;
  JobObserver& observer_;
  JobResult& result_;
  std::mt19937_64 random_;
  std::shared_ptr<Feature> features_;
  bool aggregating_ = false;
};

}  // namespace

int64_t row_bytes_of(const Feature& feature) {
  const Shape& shape = feature.row_shape();
  return std::accumulate(shape.begin(), shape.end(), feature.dtype().bytes, std::multiplies());
}

void run_job(const Dataset& data, const JobOptions& options, Capacity host_cache, JobObserver& observer,
             JobResult& result) {
  Job(data, options, observer, result).run(host_cache);
}

}  // namespace featcache::tools
