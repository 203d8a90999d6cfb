#pragma once

#include <vector>

#include "graph/adjacency.h"
#include "io/spilled_runs.h"
#include "runtime/working_memory.h"

namespace featcache {

/// The in-edges of a block of nodes, sorted on the disk by the *stretch* of sources that each comes from. A graph
/// stores them by destination, and they may be far more than fit in memory.
class EdgesBySource {
 public:
  /// Both count from the start of their block and their stretch.
  struct Edge {
    uint32_t node;
    uint32_t source;
  };

  /// Edges of one stretch, ascending by node.
  class Slice {
   public:
    Slice(const std::byte* records, int64_t record_bytes, int64_t count)
        : records_(records), record_bytes_(record_bytes), count_(count) {}

    [[nodiscard]] int64_t size() const { return count_; }
    [[nodiscard]] const Edge& operator[](int64_t i) const {
      return *reinterpret_cast<const Edge*>(records_ + i * record_bytes_);
    }
    [[nodiscard]] IdSpan sources() const { return {records_ + offsetof(Edge, source), record_bytes_, false}; }
    /// In the graph. Only if they were asked for.
    [[nodiscard]] IdSpan positions() const { return {records_ + sizeof(Edge), record_bytes_, true}; }
    [[nodiscard]] Slice part(int64_t begin, int64_t end) const {
      return {records_ + begin * record_bytes_, record_bytes_, end - begin};
    }

   private:
    const std::byte* records_;
    int64_t record_bytes_;
    int64_t count_;
  };

  struct Layout {
    /// A stretch is 2^stretch_bits sources, at most 2^31.
    int stretch_bits = 0;
    /// Sources are noted as wanted in groups of 2^group_bits, which is no more than a stretch.
    int group_bits = 0;
    bool with_positions = false;
    /// The most edges in a slice.
    int64_t slice_edges = 0;
  };

  /// Sorts the edges of the nodes [first_node, end_node), of which there are at most 2^32. It overwrites `room`, and is
  /// done with that when it returns.
  EdgesBySource(const Adjacency& graph, int64_t first_node, int64_t end_node, const Layout& layout,
                const WorkingMemory& room, File scratch);

  /// The first stretch from this one on that has edges, or nothing.
  [[nodiscard]] std::optional<int64_t> stretch_from(int64_t stretch) const;
  /// Ascending. They include the source of each of the stretch's edges.
  [[nodiscard]] std::vector<int64_t> wanted_sources(int64_t stretch) const;
  /// Visits the edges of the next stretch that has any.
  void take_next_stretch(const std::function<void(const Slice&)>& visit);

  /// The least `room`.
  static constexpr int64_t kLongestRecordBytes = sizeof(Edge) + sizeof(int64_t);

 private:
  /// Sorts the edges [begin, end) into one run.
  void add_run(const Adjacency& graph, int64_t first_node, int64_t begin, int64_t end, std::byte* records);

  Layout layout_;
  int64_t sources_;
  int64_t record_bytes_;
  SpilledRuns runs_;
  std::vector<bool> wanted_groups_;
  std::vector<bool> wanted_stretches_;
  std::vector<std::byte> slice_;
};

}  // namespace featcache
