#include <deque>

#include "baselines.h"
#include "cases.h"
#include "inputs.h"
#include "runtime/arrays.h"
#include "runtime/cuda.h"
#include "runtime/ids.h"

namespace featcache::bench {
namespace {

constexpr int64_t kUsualWidth = 128;

std::vector<Knob> bus_knobs() {
  return {{"blocks_over_bus", &Tuning::blocks_over_bus, {8, 16, 32, 64, 128, 256}},
          {"bus_line_bytes", &Tuning::bus_line_bytes, {1, 64, 128, 256}}};
}

/// On the device.
std::vector<Array> make_batches(int64_t count, int64_t bound) {
  std::vector<Array> batches(8);
  for (size_t i = 0; i < batches.size(); ++i) batches[i] = distinct_ids(count, bound, i).to(kGpu);
  return batches;
}

/// Reads the batches in turn through the cache, and checks a read against `memory`. The arguments must outlive it.
Case read_case(const Runner& runner, const char* name, Feature& cache, Feature& memory,
               const std::vector<Array>& batches) {
  const Stream stream = runner.stream();
  return {.description = {{"work", name},
                          {"rows", batches[0].size()},
                          {"row_bytes", byte_size(memory.row_shape(), memory.dtype())}},
          .work =
              [&, stream](size_t turn) {
                static_cast<void>(cache.read_async(batches[turn % batches.size()], stream).on(stream));
              },
          .check =
              [&, stream, name, expected = memory.read(batches[0])] {
                runner.require_equal(cache.read(batches[0], stream), expected, name);
              }};
}

/// One copy of `rows` adjacent rows from pinned memory, which is as fast as the bus gets.
Baseline bus_copy(const Runner& runner, const Array& table, int64_t rows) {
  const Array out = Array::empty({rows * table.strides()[0]}, kUInt8, kGpu, runner.stream());
  return {"pinned copy", [table, out, stream = runner.stream()](size_t) {
            cuda::copy(elements<void>(out), table.data(), out.size(), stream);
          }};
}

void time_all_misses(const Runner& runner, const Array& table, int64_t count) {
  const auto memory = MemoryFeature::create(table);
  const auto cache = GpuCache::create(memory, 0);
  const std::vector<Array> batches = make_batches(count, table.shape()[0]);
  Case misses = read_case(runner, "all-miss read", *cache, *memory, batches);
  misses.description["table_mib"] = byte_size(table.shape(), kFloat32) >> 20;
  misses.baselines = {bus_copy(runner, table, count)};
  misses.knobs = bus_knobs();
  runner.run(misses);
}

/// Sampled batches through a cache of a tenth of the table, beside a copy of as many rows as they miss.
void time_partial_hits(const Runner& runner, const Array& table, size_t lookahead) {
  const Stream stream = runner.stream();
  const int64_t nodes = table.shape()[0];
  const Graph graph = make_popular_graph(nodes).to(kGpu);
  std::vector<Array> batches(runner.size(256, 4));
  for (size_t i = 0; i < batches.size(); ++i) {
    const Array seeds = distinct_ids(runner.size(1024, 4), nodes, i);
    batches[i] = sample(graph, seeds, {.fanouts = {10, 10}, .seed = i}, stream).input_nodes;
  }
  const auto memory = MemoryFeature::create(table);
  const auto cache = GpuCache::create(memory, "10%");
  Case partial = read_case(runner, "read with a 10% cache", *cache, *memory, batches);

  std::deque<Announcement> announced;
  size_t next = 0;
  partial.work = [&, read = partial.work](size_t) {
    while (lookahead > 0 && announced.size() <= lookahead)
      announced.push_back(cache->announce(batches[(next + announced.size()) % batches.size()], stream));
    read(next++);
    if (lookahead > 0) announced.pop_front();
  };
  const auto after_one_pass = [&] {
    for (size_t i = 0; i < batches.size(); ++i) partial.work(0);
    return cache->stats().tiers[0].misses;
  };
  const int64_t while_cold = after_one_pass();
  const int64_t misses = (after_one_pass() - while_cold) / std::ssize(batches);
  partial.description["lookahead"] = lookahead;
  partial.description["misses"] = misses;
  partial.baselines = {bus_copy(runner, table, misses)};
  partial.knobs = bus_knobs();
  runner.run(partial);
}

}  // namespace

void time_hits(const Runner& runner) {
  const int64_t rows = runner.size(1 << 20, 2048);
  for (const int64_t width : {kUsualWidth, int64_t{100}}) {
    const Array pinned = make_rows(rows, width, Placement::pinned());
    const Array table = pinned.to(kGpu);
    const auto memory = MemoryFeature::create(pinned);
    const auto cache = GpuCache::create(memory, "110%");
    static_cast<void>(cache->acquire(all_ids(rows, kInt64)));
    for (const int64_t count : {rows / 16, rows / 2}) {
      const std::vector<Array> batches = make_batches(count, rows);
      const Array out = Array::empty({count, width}, kFloat32, kGpu, runner.stream());
      const Work gather = [&](size_t turn) {
        plain_gather(table, batches[turn % batches.size()], out, runner.stream());
      };
      gather(0);
      runner.require_equal(out, memory->read(batches[0]), "the plain gather");
      Case hits = read_case(runner, "all-hit read", *cache, *memory, batches);
      hits.baselines = {{"plain gather", gather}};
      hits.knobs = {{"bytes_per_warp", &Tuning::bytes_per_warp, {2048, 4096, 8192, 16384}}};
      runner.run(hits);
    }
  }
}

void time_misses(const Runner& runner) {
  const int64_t rows = runner.size(1 << 20, 2048);
  const Array table = make_rows(rows, kUsualWidth, Placement::pinned());
  for (const int64_t count : {rows / 16, rows / 2}) time_all_misses(runner, table, count);
  for (const int64_t width : {100, 602})
    time_all_misses(runner, make_rows(rows / 2, width, Placement::pinned()), rows / 16);
  for (const size_t lookahead : {0, 4}) time_partial_hits(runner, table, lookahead);
  if (const int64_t bytes = runner.settings().large_table_gib << 30; bytes > 0)
    time_all_misses(runner, make_rows(bytes / table.strides()[0], kUsualWidth, Placement::pinned()), rows / 16);
}

}  // namespace featcache::bench
