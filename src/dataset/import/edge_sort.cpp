// A radix sort from the top. Edges are dealt into piles in a scratch file by ranges of destinations, again and again
// until a pile fits in memory. So nothing needs memory for each node, nor for all edges of one.
#include "dataset/import/edge_sort.h"

#include <bit>
#include <numeric>

#include "base/threads.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"

namespace featcache {
namespace {

constexpr int kFanOutBits = 8;
/// Sorting more at once misses the CPU's caches so often that another round through the file is quicker.
constexpr int64_t kEdgesInCache = int64_t{1} << 20;

/// Takes the edges by ascending destination.
class GraphOutput {
 public:
  GraphOutput(DatasetWriter& writer, DType node_type, std::optional<DType> number_type)
      : indptr_(writer.add_file("indptr"), kInt64), indices_(writer.add_file("indices"), node_type) {
    if (number_type) numbers_.emplace(writer.add_file("edge_ids"), *number_type);
  }

  /// The next edges go into this node, and any before it are complete.
  void move_to(int64_t node) {
    while (indptr_.count() <= node) indptr_.add(indices_.count());
  }
  void add(int64_t source, int64_t number) {
    indices_.add(source);
    if (numbers_) numbers_->add(number);
  }
  /// Returns the number of edges.
  int64_t finish(int64_t nodes) {
    move_to(nodes);
    indptr_.finish();
    indices_.finish();
    if (numbers_) numbers_->finish();
    return indices_.count();
  }

 private:
  IdWriter indptr_;
  IdWriter indices_;
  std::optional<IdWriter> numbers_;
};

bool changes_edges(const ImportOptions& options) {
  return options.undirected || options.drop_repeats || options.drop_self_loops;
}

/// In place of the time of an edge that has none.
struct NoTime {
  auto operator<=>(const NoTime&) const = default;
};

template <class Id, class Time>
class EdgeSorter {
 public:
  EdgeSorter(const Workspace& work, GraphOutput& out, int64_t memory_bytes, const RelationLayout& layout)
      : work_(work), options_(work.options), layout_(layout), out_(out), memory_bytes_(memory_bytes) {
    if (layout.edge_times) edge_times_ = StoredArray::from_npy(File::open(*layout.edge_times));
    if (layout.source_times) source_times_ = load_npy(*layout.source_times);
  }

  void run(std::shared_ptr<const EdgeSpool> spool, int64_t nodes) {
    total_ = spool->count() * (options_.undirected ? 2 : 1);
    Pile all{total_,
             {0, nodes},
             {0, nodes},
             {1 - kTimeLimit, INT64_MAX},
             [this, edges = std::move(spool)](const Visit& visit) { read(*edges, visit); }};
    is_large() ? place_large(std::move(all)) : place({&all, 1});
  }

 private:
  static constexpr bool kHasTimes = std::is_integral_v<Time>;

  struct Edge {
    Id source;
    Id destination;
    /// Where edges are changed, 1 for a reverse and otherwise 0.
    Id number;
    [[no_unique_address]] Time time = {};
  };
  struct Placed {
    Id source;
    Id number;
    [[no_unique_address]] Time time = {};
  };
  struct Range {
    int64_t begin;
    int64_t size;
  };
  using Visit = std::function<void(std::span<const Edge>)>;
  struct Pile {
    /// At most.
    int64_t count;
    Range destinations;
    Range sources;
    Range times;
    std::function<void(const Visit&)> scan;
  };

  void read(const EdgeSpool& spool, const Visit& visit) const {
    const ByteProgress progress = work_.step("dealing edges");
    std::vector<Edge> edges;
    int64_t done = 0;
    const size_t source_at = layout_.reversed ? 1 : 0;
    const auto read_block = [&](std::span<const int64_t> ends) {
      edges.clear();
      for (size_t at = 0; at < ends.size(); at += 2, ++done) {
        const auto source = static_cast<Id>(ends[at + source_at]);
        const auto destination = static_cast<Id>(ends[at + 1 - source_at]);
        if (source == destination && options_.drop_self_loops) continue;
        edges.push_back({source, destination, changed_ ? Id{0} : static_cast<Id>(done)});
        if (options_.undirected) edges.push_back({destination, source, 1});
      }
      add_times(edges);
      visit(edges);
      progress(done, spool.count());
    };
    spool.for_each_block(read_block, is_large() && !layout_.keeps_spool);
  }

  /// The edges have consecutive numbers.
  void add_times(std::span<Edge> edges) const {
    if constexpr (kHasTimes) {
      if (edges.empty()) return;
      const Array own =
          edge_times_ ? edge_times_->read(edges.front().number, int64_t{edges.back().number} + 1) : Array();
      for (size_t i = 0; i < edges.size(); ++i) {
        edges[i].time = std::max(edge_times_ ? elements<int64_t>(own)[i] : INT64_MIN,
                                 source_times_ ? elements<int64_t>(*source_times_)[edges[i].source] : INT64_MIN);
      }
    }
  }

  /// A pile's edges by destination, and where those of each end.
  struct Sorted {
    Array edges;
    Array ends;

    [[nodiscard]] std::span<Placed> edges_of(int64_t node) const {
      const int64_t* end = elements<int64_t>(ends) + node;
      return {elements<Placed>(edges) + (node > 0 ? end[-1] : 0), elements<Placed>(edges) + *end};
    }
  };

  /// If so, the spool is read only once.
  [[nodiscard]] bool is_large() const { return total_ > kEdgesInCache; }

  static int64_t bytes_to_sort(const Pile& pile) {
    return pile.count * int64_t{sizeof(Placed)} + pile.destinations.size * int64_t{sizeof(int64_t)};
  }

  /// The piles are in order. Those that fit in memory together are sorted on all threads.
  void place(std::span<Pile> piles) {
    constexpr int64_t kBytesPerThread = int64_t{32} << 20;
    while (!piles.empty()) {
      int64_t count = 0;
      for (int64_t bytes = 0; count < std::ssize(piles) && bytes < kBytesPerThread * num_threads(); ++count) {
        bytes += bytes_to_sort(piles[count]);
        // The pool rounds sizes up, and may hand out a block of twice the size.
        if (bytes > memory_bytes_ / 3) break;
      }
      count > 0 ? sort_together(piles.first(count)) : place_large(std::move(piles[0]));
      piles = piles.subspan(std::max<int64_t>(count, 1));
    }
  }

  void place_large(Pile pile) {
    if (pile.count == 0) return;
    if (pile.destinations.size > 1) return deal(std::move(pile), &Pile::destinations, &Edge::destination);
    if (changed_ && pile.sources.size > 1) return deal(std::move(pile), &Pile::sources, &Edge::source);
    if constexpr (kHasTimes) {
      if (pile.times.size > 1) return deal(std::move(pile), &Pile::times, &Edge::time);
    }
    pass_through(pile);
  }

  void sort_together(std::span<const Pile> piles) {
    std::vector<Sorted> sorted(piles.size());
    parallel_for(
        std::ssize(piles), 1, [&](int64_t i, int64_t) { sorted[i] = sort_in_memory(piles[i]); },
        [&](int64_t i, int64_t) { put_all(std::exchange(sorted[i], {}), piles[i].destinations.begin); });
    for (const Pile& pile : piles) done_ += pile.count;
    work_.step("sorting edges")(done_, total_);
  }

  template <class Key>
  void deal(Pile pile, Range Pile::* range, Key Edge::* key) {
    const Range whole = pile.*range;
    const int shift = std::max<int>(std::bit_width(static_cast<uint64_t>(whole.size - 1)), kFanOutBits) - kFanOutBits;
    const int64_t piles = ((whole.size - 1) >> shift) + 1;
    const int64_t block = std::clamp<int64_t>(memory_bytes_ / 2 / piles / int64_t{sizeof(Edge)}, 1, 2048);
    const File file = work_.scratch_file();
    // Each pile's blocks, as ranges of the file's edges.
    std::vector<std::vector<Range>> blocks(piles);
    {
      std::vector<Edge> buffers(piles * block);
      std::vector<int64_t> filled(piles);
      int64_t written = 0;
      const auto flush = [&](int64_t part) {
        file.append(&buffers[part * block], filled[part] * int64_t{sizeof(Edge)});
        blocks[part].push_back({written, filled[part]});
        written += std::exchange(filled[part], 0);
      };
      std::exchange(pile.scan, nullptr)([&](std::span<const Edge> edges) {
        for (const Edge& edge : edges) {
          const int64_t part = (edge.*key - whole.begin) >> shift;
          buffers[part * block + filled[part]] = edge;
          if (++filled[part] == block) flush(part);
        }
      });
      for (int64_t part = 0; part < piles; ++part) flush(part);
    }
    std::vector<Pile> dealt;
    for (int64_t part = 0; part < piles; ++part) {
      pile.count = 0;
      for (const Range& stored : blocks[part]) pile.count += stored.size;
      pile.*range = {whole.begin + (part << shift), std::min(int64_t{1} << shift, whole.size - (part << shift))};
      pile.scan = [&, part](const Visit& visit) {
        std::vector<Edge> edges(block);
        for (const Range& stored : blocks[part]) {
          file.read(edges.data(), stored.size * int64_t{sizeof(Edge)}, stored.begin * int64_t{sizeof(Edge)});
          visit(std::span(edges).first(stored.size));
        }
      };
      if (pile.count > 0) dealt.push_back(pile);
    }
    place(dealt);
  }

  [[nodiscard]] Sorted sort_in_memory(const Pile& pile) const {
    const int64_t base = pile.destinations.begin;
    const int64_t nodes = pile.destinations.size;
    Sorted sorted{make_records<Placed>(pile.count), Array::empty({nodes}, kInt64)};
    auto* ends = elements<int64_t>(sorted.ends);
    std::fill_n(ends, nodes, 0);
    pile.scan([=](std::span<const Edge> edges) {
      for (const Edge& edge : edges) ++ends[edge.destination - base];
    });
    std::exclusive_scan(ends, ends + nodes, ends, int64_t{0});
    pile.scan([=, placed = elements<Placed>(sorted.edges)](std::span<const Edge> edges) {
      for (const Edge& edge : edges) placed[ends[edge.destination - base]++] = {edge.source, edge.number, edge.time};
    });
    for (int64_t node = 0; changed_ && node < nodes; ++node)
      std::ranges::sort(sorted.edges_of(node), {}, &Placed::source);
    for (int64_t node = 0; kHasTimes && node < nodes; ++node)
      std::ranges::sort(sorted.edges_of(node), {},
                        [](const Placed& edge) { return std::pair(edge.time, edge.number); });
    return sorted;
  }

  void put_all(const Sorted& sorted, int64_t first_node) {
    for (int64_t node = 0, nodes = sorted.ends.size(); node < nodes; ++node) {
      out_.move_to(first_node + node);
      for (const Placed& edge : sorted.edges_of(node)) put(edge);
      end_run();
    }
  }

  /// For the edges into one node that need no sorting.
  void pass_through(const Pile& pile) {
    out_.move_to(pile.destinations.begin);
    pile.scan([&](std::span<const Edge> edges) {
      for (const Edge& edge : edges) put({edge.source, edge.number});
    });
    end_run();
    done_ += pile.count;
  }

  void put(const Placed& edge) {
    if (!changed_) return out_.add(edge.source, edge.number);
    if (edge.source != run_source_) end_run();
    run_source_ = edge.source;
    ++run_counts_[edge.number];
  }

  /// An edge gets as many copies as it has, or as its reverse has.
  void end_run() {
    const int64_t copies = std::max(std::exchange(run_counts_[0], 0), std::exchange(run_counts_[1], 0));
    for (int64_t i = 0; i < (options_.drop_repeats ? std::min<int64_t>(copies, 1) : copies); ++i)
      out_.add(run_source_, 0);
  }

  const Workspace& work_;
  const ImportOptions& options_;
  const RelationLayout& layout_;
  GraphOutput& out_;
  int64_t memory_bytes_;
  std::optional<StoredArray> edge_times_;
  std::optional<Array> source_times_;
  bool changed_ = changes_edges(options_);
  int64_t total_ = 0;
  int64_t done_ = 0;
  /// The latest edges, which all have this source, by their number.
  Id run_source_ = 0;
  int64_t run_counts_[2] = {};
};

}  // namespace

void write_sorted_graph(Workspace& work, std::shared_ptr<const EdgeSpool> edges, int64_t nodes, SortLimits limits,
                        const RelationLayout& layout) {
  const int64_t given = edges->count();
  const DType node_type = layout.node_type.value_or(nodes <= INT32_MAX ? kInt32 : kInt64);
  const bool numbered =
      !changes_edges(work.options) && (!edges->destinations_ascend() || layout.reversed || layout.has_times());
  GraphOutput out(work.writer, node_type, numbered ? std::optional(id_type_for(given)) : std::nullopt);
  with_id_type(limits.wide || given > INT32_MAX ? kInt64 : node_type, [&]<class Id>(Id) {
    if (layout.has_times())
      return EdgeSorter<Id, int64_t>(work, out, limits.memory_bytes, layout).run(std::move(edges), nodes);
    EdgeSorter<Id, NoTime>(work, out, limits.memory_bytes, layout).run(std::move(edges), nodes);
  });
  const int64_t kept = out.finish(nodes);
  work.writer.set_counts(nodes, kept);
  if (changes_edges(work.options)) work.note("The {} edges that were given became {}.", given, kept);
}

}  // namespace featcache
