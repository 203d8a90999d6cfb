#include "bench/runs.h"

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "base/limits.h"
#include "base/progress.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "bench/verifier.h"
#include "common/scratch_folder.h"
#include "dataset/generate.h"
#include "dataset/manifest.h"
#include "graph/graph_access.h"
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

class Run final : private JobObserver {
 public:
  explicit Run(const JobOptions& options) : options_(options) {
    choose_device(options, result_);
    result_.is_generated = options.dataset.empty();
    result_.num_cpus = usable_cpus();
    // The files of a generated graph are deleted as soon as they are open.
    std::optional<ScratchFolder> demo;
    const std::filesystem::path folder = options.dataset.empty() ? generate_demo(demo.emplace()) : options.dataset;
    DiskOptions disk = options.disk;
    if (options.update_fraction > 0) disk.updates = update_folder_.emplace() / "updates";
    data_ = Dataset::open(folder, disk);
    if (!data_.features) fail<ValueError>("the dataset {} has no features; import it with --features", folder.string());
    if (data_.train.size() == 0) fail<ValueError>("the dataset {} has no training nodes", folder.string());
    if (options.in_memory)
      require_host_memory(data_.features->num_rows() * row_bytes_of(*data_.features), "load a table of");
    if (options.verify) verifier_.emplace(data_, features_of(folder), options.fanouts);
  }

  [[nodiscard]] bool fits_well(Capacity host_cache) const {
    const int64_t table_bytes = data_.features->stats().tiers.back().capacity_bytes;
    return std::min(host_cache.bytes(table_bytes), table_bytes) <= host_memory_limit() / 2;
  }

  /// Once.
  JobResult run(Capacity host_cache) {
    run_job(data_, options_, host_cache, *this, result_);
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

  std::vector<Array> trace(const std::function<std::vector<Array>()>& aggregate) override {
    const TraceSpan span("aggregate");
    return aggregate();
  }

  void check(const Batch& batch, const std::vector<Array>& layers) override {
    if (!verifier_) return;
    const Stopwatch clock;
    verifier_->check(batch, layers);
    result_.verify_seconds += clock.seconds();
  }

  void updated(const Array& nodes, const Array& sources) override {
    if (verifier_) verifier_->note_update(nodes, sources);
  }

  void show_progress(int64_t epoch, const EpochResult& so_far, int64_t batches) override {
    progress_.show(fmt::format("epoch {}/{}", epoch + 1, options_.epochs), so_far.batches, batches,
                   static_cast<double>(so_far.rows) / so_far.seconds);
  }

  const JobOptions& options_;
  JobResult result_;
  std::optional<ScratchFolder> update_folder_;
  Dataset data_;
  std::optional<Verifier> verifier_;
  Progress progress_;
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
      Run job(options);
      if (results.empty() || job.fits_well(size)) results.push_back(job.run(size));
    }
    return results;
  } catch (const IndexError& error) {
    throw damaged(error);
  } catch (const BadOffsets& error) {
    throw damaged(error);
  }
}

EpochResult run_from_memory(JobOptions options) {
  options.in_memory = true;
  options.packed.clear();
  options.distinct_epochs = 1;
  forget_peak_memory();
  return run_jobs(options, {0}).front().epochs.back();
}

}  // namespace featcache::tools
