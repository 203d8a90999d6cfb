#include "bench/report.h"

#include <algorithm>

#include "base/text.h"
#include "bench/levers.h"
#include "common/json.h"

namespace featcache::tools {
namespace {

using Table = std::vector<std::vector<std::string>>;

struct Stage {
  const char* name;
  const char* thread;
  double seconds;
};

std::vector<Stage> stages_of(const JobResult& result) {
  std::vector<Stage> stages{{"sample", "loader", result.loader.sample_seconds},
                            {"request", "loader", result.loader.request_seconds},
                            {"wait", "consumer", result.loader.wait_seconds},
                            {"aggregate", "consumer", result.aggregate_seconds}};
  if (result.warm_up_seconds) stages.push_back({"warm_up", "consumer", *result.warm_up_seconds});
  if (result.pack_seconds) stages.push_back({"pack", "consumer", *result.pack_seconds});
  if (result.updating) stages.push_back({"update", "consumer", result.update_seconds});
  if (result.verified) stages.push_back({"verify", "consumer", result.verify_seconds});
  return stages;
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

double hit_rate(const EpochResult& epoch) {
  const int64_t asked = epoch.rows + epoch.refreshed_rows;
  return ratio(asked - epoch.misses, asked);
}

double bytes_per_row_byte(const JobResult& result, const EpochResult& epoch) {
  return ratio(epoch.disk_bytes, epoch.rows * result.row_bytes);
}

/// Of the last epoch.
double share_of_memory_speed(const JobResult& result, const EpochResult& from_memory) {
  const EpochResult& last = result.epochs.back();
  return ratio(ratio(last.rows, last.seconds), ratio(from_memory.rows, from_memory.seconds));
}

bool reads_a_disk(const JobResult& result) { return result.tiers.back().name == "disk"; }

std::string size_text(int64_t bytes) { return bytes_text(static_cast<double>(bytes)); }

Table epoch_table(const JobResult& result) {
  Table table{
      {"epoch", "batches", "rows", "seconds", "rows/s", "hit rate", "disk reads", "disk bytes", "per row byte"}};
  if (result.updating) table.back().insert(table.back().end(), {"updated", "read again"});
  for (const EpochResult& epoch : result.epochs) {
    table.push_back({std::to_string(table.size()), count_text(epoch.batches), count_text(epoch.rows),
                     fmt::format("{:.3f}", epoch.seconds),
                     count_text(static_cast<int64_t>(ratio(epoch.rows, epoch.seconds))),
                     fmt::format("{:.1f}%", 100 * hit_rate(epoch)), count_text(epoch.disk_reads),
                     size_text(epoch.disk_bytes), fmt::format("{:.2f}", bytes_per_row_byte(result, epoch))});
    if (result.updating)
      table.back().insert(table.back().end(), {count_text(epoch.updated_rows), count_text(epoch.refreshed_rows)});
  }
  return table;
}

Table tier_table(const JobResult& result) {
  Table table{{"tier", "lies in", "size", "rows held", "hits", "misses", "hit rate"}};
  for (const TierStats& tier : result.tiers) {
    table.push_back({tier.name, tier.placement.name(), size_text(tier.capacity_bytes), count_text(tier.capacity_rows),
                     count_text(tier.hits), count_text(tier.misses),
                     fmt::format("{:.1f}%", 100 * ratio(tier.hits, tier.hits + tier.misses))});
  }
  return table;
}

Table stage_table(const JobResult& result) {
  int64_t batches = 0;
  for (const EpochResult& epoch : result.epochs) batches += epoch.batches;
  Table table{{"stage", "thread", "seconds", "ms/batch"}};
  for (const Stage& stage : stages_of(result)) {
    table.push_back({stage.name, stage.thread, fmt::format("{:.3f}", stage.seconds),
                     fmt::format("{:.2f}", 1000 * ratio(stage.seconds, batches))});
  }
  return table;
}

std::vector<std::string> notes_of(const JobResult& result) {
  std::vector<std::string> notes = result.notes;
  if (const std::string& reason = result.tiers.back().io_fallback_reason; !reason.empty()) {
    notes.push_back(fmt::format("Reading the disk a slower way: {}.", reason));
  }
  return notes;
}

void print_heading(const JobResult& result) {
  const TierStats& disk = result.tiers.back();
  for (const std::string& note : notes_of(result)) fmt::print("{}\n", printable(note));
  fmt::print("graph   {} nodes, {} edges, rows of {}\n", count_text(result.num_nodes), count_text(result.num_edges),
             size_text(result.row_bytes));
  fmt::print("device  {} ({})\n", result.device.name(), result.device_name);
  if (!reads_a_disk(result)) return;
  fmt::print("disk    {}, {}, rows up to {} apart share a read\n", disk.io_backend,
             disk.direct_io ? "O_DIRECT" : "page cache", size_text(disk.merge_gap_bytes));
}

const char* limit_text(Limit limit) {
  switch (limit) {
    case Limit::kDisk: return "The disk was the limit.";
    case Limit::kCpu: return "The CPU was the limit: all cores were busy, so a faster disk would not help.";
    case Limit::kLoader: return "The loader's thread, which samples and requests the rows, was the limit.";
    case Limit::kConsumer: break;
  }
  return "The loader kept up: the work on the batches was the limit.";
}

void print_meaning(const JobResult& result) {
  const EpochResult& last = result.epochs.back();
  fmt::print("\nWhat the last epoch's figures mean\n");
  if (result.from_memory) {
    fmt::print("  It had {:.2f} of the speed from RAM, which was {} rows/s.\n",
               share_of_memory_speed(result, *result.from_memory),
               count_text(static_cast<int64_t>(ratio(result.from_memory->rows, result.from_memory->seconds))));
  }
  if (reads_a_disk(result)) {
    fmt::print("  The caches had {:.0f}% of its rows. For each byte of rows that it used, the disk read {:.2f}.\n",
               100 * hit_rate(last), bytes_per_row_byte(result, last));
  }
  fmt::print("  {}\n", limit_text(limit_of(result)));
  if (result.is_generated) fmt::print("  The generated table is small, so they say little about a real one.\n");
}

void print_next_steps(const JobResult& result) {
  std::vector<std::string> steps;
  for (const Lever& lever : levers_for(result))
    steps.push_back(fmt::format("About {:.1f} times the speed: {}", lever.speed_up, lever.advice));
  if (const Limit limit = limit_of(result);
      (limit == Limit::kCpu || limit == Limit::kLoader) && reads_a_disk(result) && !result.pack_seconds)
    steps.emplace_back("Less work for each row: --packed FOLDER, if samples may repeat");
  if (reads_a_disk(result) && !result.from_memory) steps.emplace_back("The speed from RAM beside this one: --compare");
  if (reads_a_disk(result)) steps.emplace_back("What each size of cache would give: --sweep");
  if (result.is_generated)
    steps.emplace_back(
        "Your own graph: `featcache import mygraph --edges FILE --features FILE`, then name that folder here");
  if (!steps.empty()) fmt::print("\nWhat to try next\n");
  for (const std::string& step : steps) fmt::print("  {}\n", step);
}

Json json_of(const JobResult& result) {
  const TierStats& disk = result.tiers.back();
  Json json{{"device", result.device.name()},
            {"device_name", result.device_name},
            {"io_backend", disk.io_backend},
            {"direct_io", disk.direct_io},
            {"merge_gap_bytes", disk.merge_gap_bytes},
            {"key_lookups", disk.key_lookups},
            {"verified", result.verified},
            {"peak_rss_bytes", result.peak_rss_bytes},
            {"num_nodes", result.num_nodes},
            {"num_edges", result.num_edges},
            {"graph_bytes", result.graph_bytes},
            {"row_bytes", result.row_bytes},
            {"max_batch_rows", result.max_batch_rows},
            {"notes", notes_of(result)}};
  for (const TierStats& tier : result.tiers) {
    json["tiers"].push_back({{"name", tier.name},
                             {"placement", tier.placement.name()},
                             {"hits", tier.hits},
                             {"misses", tier.misses},
                             {"swept_rows", tier.swept_rows},
                             {"lookahead_ids", tier.lookahead_ids},
                             {"capacity_rows", tier.capacity_rows},
                             {"capacity_bytes", tier.capacity_bytes},
                             {"hint_errors", tier.hint_errors}});
  }
  for (const EpochResult& epoch : result.epochs) {
    json["epochs"].push_back({{"seconds", epoch.seconds},
                              {"batches", epoch.batches},
                              {"rows", epoch.rows},
                              {"edges", epoch.edges},
                              {"updated_rows", epoch.updated_rows},
                              {"refreshed_rows", epoch.refreshed_rows},
                              {"misses", epoch.misses},
                              {"page_faults", epoch.page_faults},
                              {"disk_reads", epoch.disk_reads},
                              {"disk_bytes", epoch.disk_bytes},
                              {"disk_bytes_per_row_byte", bytes_per_row_byte(result, epoch)}});
  }
  if (result.from_memory) json["share_of_memory_speed"] = share_of_memory_speed(result, *result.from_memory);
  json["levers"] = Json::array();
  for (const Lever& lever : levers_for(result))
    json["levers"].push_back({{"name", lever.name}, {"advice", lever.advice}, {"speed_up", lever.speed_up}});
  for (const Stage& stage : stages_of(result)) json["stage_seconds"][stage.name] = stage.seconds;
  return json;
}

}  // namespace

void print_tables(const JobResult& result) {
  print_heading(result);
  for (const Table& table : {epoch_table(result), tier_table(result), stage_table(result)})
    fmt::print("\n{}", table_text(table));
  fmt::print("\nPeak resident memory: {}.\n", size_text(result.peak_rss_bytes));
  if (result.verified) fmt::print("Verified: every batch equals a plain recomputation from the files.\n");
  print_meaning(result);
  print_next_steps(result);
}

void print_json_report(const JobResult& result) { print_json(json_of(result)); }

void print_sweep_table(const std::vector<JobResult>& results) {
  print_heading(results[0]);
  Table table{{"host cache", "rows held", "of the table", "hit rate", "rows/s", "disk bytes per row byte"}};
  if (results[0].from_memory) table.back().emplace_back("of the speed from RAM");
  for (const JobResult& result : results) {
    const TierStats& cache = result.tiers.end()[-2];
    const EpochResult& last = result.epochs.back();
    table.push_back(
        {size_text(cache.capacity_bytes), count_text(cache.capacity_rows),
         fmt::format("{:.1f}%", 100 * std::min(ratio(cache.capacity_rows, result.tiers.back().capacity_rows), 1.0)),
         fmt::format("{:.1f}%", 100 * hit_rate(last)), count_text(static_cast<int64_t>(ratio(last.rows, last.seconds))),
         fmt::format("{:.1f}", bytes_per_row_byte(result, last))});
    if (result.from_memory)
      table.back().push_back(fmt::format("{:.2f}", share_of_memory_speed(result, *result.from_memory)));
  }
  fmt::print("\n{}", table_text(table));
}

void print_json_sweep(const std::vector<JobResult>& results) {
  Json json;
  for (const JobResult& result : results) json["runs"].push_back(json_of(result));
  print_json(json);
}

}  // namespace featcache::tools
