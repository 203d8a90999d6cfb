// The GPU path beside its baselines, as a Markdown table. Every result is checked before it is timed.
//
//     gpu_bench           on cuda:0, with 3 GiB of its memory
//     gpu_bench --check   small inputs and no timings, for a simulator
#include <algorithm>
#include <cmath>
#include <cstring>

#include "baselines.h"
#include "core/arrays.h"
#include "core/cuda.h"
#include "core/fail.h"
#include "core/ids.h"
#include "core/stopwatch.h"
#include "graph/shuffle.h"

namespace featcache::bench {
namespace {

using Work = std::function<void()>;

constexpr Placement kGpu = Placement::cuda(0);
constexpr int64_t kWidth = 128;

/// Small whole numbers, whose sums are exact in any order.
Array make_rows(int64_t rows, int64_t width, Placement where) {
  Array table = Array::empty({rows, width}, kFloat32, where);
  for (int64_t i = 0; i < rows * width; ++i) elements<float>(table)[i] = static_cast<float>(mix(i) % 64);
  return table;
}

/// Distinct, like the input nodes of a batch.
Array distinct_ids(int64_t count, int64_t bound, uint64_t seed) {
  const Array ids = all_ids(bound, kInt64);
  shuffle(std::span(elements<int64_t>(ids), bound), seed);
  return slice(ids, 0, count).to(kGpu);
}

/// Like the input block of a batch with a fanout of 10.
Graph make_block(int64_t sources) {
  std::vector<int64_t> indptr{0};
  std::vector<int32_t> indices;
  for (int64_t node = 0; node < sources / 6; ++node) {
    for (int edge = 0; edge < 10; ++edge)
      indices.push_back(static_cast<int32_t>(scale_to(random_word(node, edge), sources)));
    indptr.push_back(std::ssize(indices));
  }
  return Graph::from_csc(std::move(indptr), std::move(indices), sources);
}

/// 20 edges a node, of which the busiest node has a twentieth or more.
Graph make_hub_graph(int64_t nodes) {
  std::vector<int32_t> sources(20 * nodes);
  std::vector<int32_t> targets(sources.size());
  for (size_t edge = 0; edge < sources.size(); ++edge) {
    sources[edge] = static_cast<int32_t>(scale_to(random_word(0, edge), nodes));
    targets[edge] = static_cast<int32_t>(std::pow(static_cast<double>(edge) / sources.size(), 4) * nodes);
  }
  return Graph::from_edges(sources, targets, nodes);
}

class Bench {
 public:
  explicit Bench(bool timed)
      : timed_(timed),
        rows_(timed ? 1 << 20 : 2048),
        batches_{rows_ / 16, rows_ / 2},
        pinned_(make_rows(rows_, kWidth, Placement::pinned())) {}

  void run() {
    fmt::print(
        "| work | size | featcache | baseline | its time | speed ratio | target |\n|---|---|---|---|---|---|---|\n");
    hits();
    misses();
    for (const int64_t width : {16, 128, 602}) product("block", make_block(batches_[0]), width);
    product("block", make_block(batches_[1]), kWidth);
    product("graph with hubs", make_hub_graph(batches_[0]), kWidth);
  }

 private:
  void hits() {
    const Array table = pinned_.to(kGpu);
    const auto cache = GpuCache::create(MemoryFeature::create(pinned_), "110%");
    static_cast<void>(cache->acquire(all_ids(rows_, kInt64)));
    for (const int64_t count : batches_) {
      // Several batches in turn, so that no one finds its rows in the L2 cache.
      std::vector<Array> ids(8);
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = distinct_ids(count, rows_, i);
      const auto next = [&ids, turn = size_t{0}]() mutable -> const Array& { return ids[turn++ % ids.size()]; };
      const Array out = Array::empty({count, kWidth}, kFloat32, kGpu, stream_);
      plain_gather(table, ids[0], out, stream_);
      require_equal(cache->read(ids[0], stream_), out, "all-hit read");

      const Work read = [&, next = next]() mutable {
        static_cast<void>(cache->read_async(next(), stream_).on(stream_));
      };
      compare(
          "all-hit read", count, read, "plain gather",
          [&, next = next]() mutable { plain_gather(table, next(), out, stream_); }, "0.8");
      compare("all-hit read", count, read, "device-to-device copy", copy_of(table, out), "");
    }
  }

  void misses() {
    const auto memory = MemoryFeature::create(pinned_);
    const auto cache = GpuCache::create(memory, 0);
    for (const int64_t count : batches_) {
      const Array ids = distinct_ids(count, rows_, 0);
      require_equal(cache->read(ids, stream_), memory->read(ids), "all-miss read");
      const Array out = Array::empty({count, kWidth}, kFloat32, kGpu, stream_);
      compare(
          "all-miss read", count, [&] { static_cast<void>(cache->read_async(ids, stream_).on(stream_)); },
          "pinned copy", copy_of(pinned_, out), "0.8");
    }
  }

  void product(const char* kind, const Graph& host_block, int64_t width) {
    const std::string name = fmt::format("SpMM on a {}, width {}", kind, width);
    const int64_t sources = host_block.num_sources();
    const Array host_rows = make_rows(sources, width, Placement::cpu());
    const Array expected = spmm(host_block, host_rows);
    const Graph block = host_block.to(kGpu);
    const Array rows = host_rows.to(kGpu);
    const Array out = Array::empty(expected.shape(), kFloat32, kGpu, stream_);
    const auto checked = [&](const Work& work, const std::string& what) {
      cuda::fill(elements<void>(out), 0, byte_size(out.shape(), kFloat32), stream_);
      work();
      require_equal(out, expected, what);
      return work;
    };
    const Work ours = checked([&] { spmm_into(block, rows, out.mutable_view(), {}, stream_); }, name);
    std::vector<CusparseProduct> products;
    try {
      products = cusparse_products(block, rows, out, stream_);
    } catch (const Error& error) {
      fmt::print("| {} | {} rows | {} | cuSPARSE | skipped: {} | | 1.0 |\n", name, sources, time_text(seconds_of(ours)),
                 error.what());
    }
    for (const CusparseProduct& theirs : products) {
      const std::string baseline = fmt::format("cuSPARSE {}", theirs.algorithm);
      compare(name, sources, ours, baseline, checked(theirs.run, baseline), "1.0");
    }
  }

  [[nodiscard]] Work copy_of(const Array& from, const Array& to) const {
    return
        [this, from, to] { cuda::copy(elements<void>(to), from.data(), byte_size(to.shape(), to.dtype()), stream_); };
  }

  void require_equal(const Array& actual, const Array& expected, const std::string& what) const {
    const Array a = actual.to("cpu", stream_);
    const Array b = expected.to("cpu", stream_);
    if (a.shape() != b.shape() || std::memcmp(a.data(), b.data(), byte_size(a.shape(), a.dtype())) != 0)
      fail<Error>("{} gave a wrong result", what);
  }

  /// Wall time per call, the host's share included, with a few calls queued at once as in a trainer.
  [[nodiscard]] double seconds_of(const Work& work) const {
    constexpr int kQueued = 4;
    const auto round = [&] {
      for (int call = 0; call < kQueued; ++call) work();
      cuda::synchronize(stream_);
    };
    round();
    if (!timed_) return 0;
    round();  // Fills the pools.
    const Stopwatch clock;
    int64_t calls = 0;
    for (; clock.seconds() < 0.1; calls += kQueued) round();
    return clock.seconds() / static_cast<double>(calls);
  }

  [[nodiscard]] std::string time_text(double seconds) const {
    return timed_ ? fmt::format("{:.1f} us", seconds * 1e6) : "not timed";
  }

  /// The medians of rounds that take turns.
  void compare(const std::string& name, int64_t rows, const Work& ours, const std::string& baseline, const Work& theirs,
               const char* target) const {
    std::vector<double> times[2];
    for (int round = 0; round < (timed_ ? 5 : 1); ++round) {
      times[0].push_back(seconds_of(ours));
      times[1].push_back(seconds_of(theirs));
    }
    for (std::vector<double>& side : times) std::ranges::sort(side);
    const double own = times[0][times[0].size() / 2];
    const double other = times[1][times[1].size() / 2];
    fmt::print("| {} | {} rows | {} | {} | {} | {} | {} |\n", name, rows, time_text(own), baseline, time_text(other),
               timed_ ? fmt::format("{:.2f}", other / own) : "", target);
    std::fflush(stdout);
  }

  bool timed_;
  int64_t rows_;
  int64_t batches_[2];
  Array pinned_;
  cuda::OwnedStream stream_{0};
};

}  // namespace
}  // namespace featcache::bench

int main(int argc, char** argv) try {
  const bool check = argc == 2 && std::strcmp(argv[1], "--check") == 0;
  if (argc > 1 && !check) throw featcache::ValueError("usage: gpu_bench [--check]");
  fmt::print("Device: {}\n\n", featcache::gpu_name(0));
  featcache::bench::Bench(!check).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_bench: %s\n", error.what());
  return 1;
}
