#include <algorithm>
#include <charconv>
#include <map>

#include "base/fail.h"
#include "bench/report.h"
#include "bench/runs.h"
#include "bench/trace_file.h"
#include "common/command_line.h"

namespace featcache::tools {
namespace {

std::optional<Placement> parse_device(const std::string& text) {
  if (text == "auto") return std::nullopt;
  if (text != "cpu" && !text.starts_with("cuda"))
    fail<ValueError>("{:?} is not a device; use auto, cpu or cuda:N", text);
  return Placement(text);
}

double parse_fraction(const std::string& text) {
  double fraction = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, fraction).ptr != end || !(fraction >= 0 && fraction <= 1))
    fail<ValueError>("{:?} is not a number from 0 to 1, such as 0.1", text);
  return fraction;
}

template <class Value>
void add_choice(Command& command, const char* name, Value& target, const std::map<std::string, Value>& choices,
                const char* help) {
  std::string names;
  for (const auto& choice : choices) names += fmt::format("{}{}", names.empty() ? "" : "|", choice.first);
  command.option(name, names, help, [&target, choices, names](const std::string& text) {
    if (!choices.contains(text)) fail<ValueError>("{:?} is not one of {}", text, names);
    target = choices.at(text);
  });
}

struct Output {
  bool json = false;
  bool sweep = false;
  bool compare = false;
  std::filesystem::path trace;
};

void run(const JobOptions& job, const Output& output) {
  if (job.in_memory && (output.sweep || output.compare || !job.packed.empty()))
    Command::reject_usage("--in-memory reads no disk, so it cannot go with --sweep, --compare or --packed");
  if (job.distinct_epochs != 1 && job.packed.empty()) Command::reject_usage("--distinct-epochs needs --packed");
  std::optional<TraceFile> trace;
  if (!output.trace.empty()) trace.emplace(output.trace);
  const std::vector<Capacity> sizes =
      output.sweep ? std::vector<Capacity>{"1%", "2%", "5%", "10%", "20%", "50%", "1e18"} : std::vector{job.host_cache};
  std::vector<JobResult> results = run_jobs(job, sizes);
  if (output.compare) {
    const EpochResult from_memory = run_from_memory(job);
    for (JobResult& result : results) result.from_memory = from_memory;
  }
  if (output.sweep) {
    output.json ? print_json_sweep(results) : print_sweep_table(results);
  } else {
    output.json ? print_json_report(results[0]) : print_tables(results[0]);
  }
  if (trace) trace->finish();
}

void describe(Command& command, JobOptions& job, Output& output) {
  using Text = const std::string&;
  command.path("DATASET", job.dataset, "A folder from `featcache import` or `generate`. Default: a generated graph");
  command.option("--device", "auto|cpu|cuda:N", "Default: auto, a GPU if one works and otherwise the CPU",
                 [&job](Text text) { job.device = parse_device(text); });
  command.option("--fanouts", "N,N,...", "Neighbours per hop, starting at the seeds; -1 takes all. Default: 10,10",
                 [&job](Text text) { job.fanouts = Command::parse_numbers(text, -1); });
  command.option(
      "--labor", "N", "Sample by LABOR, with this batch dependency; 1 for none. Default: no LABOR",
      [&job](Text text) { job.sampling = {.labor = true, .batch_dependency = Command::parse_number(text, 1)}; });
  command.number("--batch-size", job.batch_size, 1, "Seeds per batch. Default: 1024");
  command.option("--host-cache", "SIZE", "Bytes, such as 8GiB, or a share of the features. Default: 10%",
                 [&job](Text text) { job.host_cache = text; });
  command.option("--gpu-cache", "SIZE", fmt::format("The same for the GPU. Default: {}", kDefaultGpuCache),
                 [&job](Text text) { job.gpu_cache = text; });
  add_choice(command, "--policy", job.policy, {{"lfu", Policy::kLfu}, {"lru", Policy::kLru}},
             "Of both caches. Default: lfu");
  command.number("--lookahead", job.lookahead, 0,
                 "Batches to announce to the caches; 0 for none. Default: as many as they have room for");
  command.flag("--no-sweeps", job.no_sweeps, "Never scan the file; read each batch's misses where they lie");
  command.repeated("--packed", "FOLDER", "Pack the epochs into this folder, or use those there; give one for each disk",
                   [&job](Text text) { job.packed.emplace_back(text); });
  command.number("--distinct-epochs", job.distinct_epochs, 1, "Epochs to pack, after which samples repeat. Default: 1");
  command.flag("--in-memory", job.in_memory, "Load the whole table first: the speed from RAM");
  command.flag("--compare", output.compare, "Run again with --in-memory, and give the speed as a share of that");
  command.flag("--warm-start", job.warm_start, "Fill the caches first, with the nodes that have the most out-edges");
  add_choice(command, "--io-backend", job.disk.io_backend,
             {{"auto", IoBackend::kAuto}, {"io_uring", IoBackend::kIoUring}, {"pread", IoBackend::kPread}},
             "Default: auto, io_uring where it is allowed");
  command.option("--merge-gap", "SIZE", "Rows at most this far apart share a read. Default: from a short measurement",
                 [&job](Text text) {
                   if (text.find('%') != std::string::npos)
                     fail<ValueError>("give bytes, such as 16KiB, and not a share");
                   job.disk.merge_gap_bytes = Capacity(text).bytes(0);
                 });
  command.number("--epochs", job.epochs, 1, "Default: 3");
  command.number("--batches", job.batches, 1, "End each epoch after this many batches");
  command.number("--seed", job.seed, 0, "Default: 0");
  command.option("--threads", "N", "Threads per CPU kernel. Default: one per CPU", [](Text text) {
    const int64_t count = Command::parse_number(text, 1);
    if (count > INT32_MAX) fail<ValueError>("{} threads are too many", count);
    set_num_threads(static_cast<int>(count));
  });
  command.option(
      "--update-fraction", "F",
      "Update this share of each batch's rows, in a temporary folder; the dataset is not changed. Default: 0",
      [&job](Text text) { job.update_fraction = parse_fraction(text); });
  command.flag("--verify", job.verify, "Compare every batch with a plain recomputation from the files");
  command.flag("--sweep", output.sweep,
               "Run with host caches from 1% to the whole table, and compare their last epochs");
  command.path("--trace", output.trace, "Write a timeline that Perfetto opens");
  command.flag("--json", output.json, "Print JSON in place of tables");
  command.action([&job, &output] { run(job, output); });
}

}  // namespace
}  // namespace featcache::tools

int main(int argc, char** argv) {
  using namespace featcache::tools;
  JobOptions job;
  Output output;
  return Command::run("featcache-bench",
                      "Samples batches, reads their rows from the disk through the caches, and aggregates them.", argc,
                      argv, [&](Command& command) { describe(command, job, output); });
}
