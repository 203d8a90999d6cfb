#include "passes/edges_by_source.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/interrupt.h"

namespace featcache {

EdgesBySource::EdgesBySource(const Adjacency& graph, int64_t first_node, int64_t end_node, const Layout& layout,
                             const WorkingMemory& room, File scratch)
    : layout_(layout),
      sources_(graph.sources),
      record_bytes_(layout.with_positions ? kLongestRecordBytes : int64_t{sizeof(Edge)}),
      runs_(std::move(scratch), record_bytes_),
      wanted_groups_((sources_ >> layout.group_bits) + 1),
      wanted_stretches_((sources_ >> layout.stretch_bits) + 1),
      slice_(layout.slice_edges * record_bytes_) {
  const int64_t run_edges = room.bytes() / record_bytes_;
  const int64_t end = graph.begin(end_node);
  for (int64_t begin = graph.begin(first_node); begin < end; begin += run_edges) {
    check_interrupt();
    add_run(graph, first_node, begin, std::min(end, begin + run_edges), room.data());
  }
}

void EdgesBySource::add_run(const Adjacency& graph, int64_t first_node, int64_t begin, int64_t end,
                            std::byte* records) {
  // A counting sort, which keeps the order of the nodes. `ends` first holds where each stretch starts.
  const int bits = layout_.stretch_bits;
  std::vector<int64_t> ends(wanted_stretches_.size() + 1);
  for (int64_t edge = begin; edge < end; ++edge) {
    const int64_t source = graph.source(edge);
    ++ends[(source >> bits) + 1];
    wanted_groups_[source >> layout_.group_bits] = true;
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (int64_t edge = begin, node = graph.owner(begin); edge < end; ++edge) {
    while (graph.end(node) <= edge) ++node;
    const int64_t source = graph.source(edge);
    const Edge sorted{static_cast<uint32_t>(node - first_node),
                      static_cast<uint32_t>(source & ((int64_t{1} << bits) - 1))};
    std::byte* record = records + ends[source >> bits]++ * record_bytes_;
    std::memcpy(record, &sorted, sizeof sorted);
    if (layout_.with_positions) std::memcpy(record + sizeof sorted, &edge, sizeof edge);
  }
  runs_.start_run();
  for (int64_t stretch = 0, first = 0; first < end - begin; first = ends[stretch++]) {
    if (first < ends[stretch]) wanted_stretches_[stretch] = true;
    runs_.add(stretch, records + first * record_bytes_, ends[stretch] - first);
  }
}

std::optional<int64_t> EdgesBySource::stretch_from(int64_t stretch) const {
  const auto found = std::find(wanted_stretches_.begin() + stretch, wanted_stretches_.end(), true);
  return found != wanted_stretches_.end() ? std::optional(found - wanted_stretches_.begin()) : std::nullopt;
}

std::vector<int64_t> EdgesBySource::wanted_sources(int64_t stretch) const {
  const int64_t begin = stretch << layout_.stretch_bits;
  const int64_t end = std::min(sources_, (stretch + 1) << layout_.stretch_bits);
  std::vector<int64_t> wanted;
  wanted.reserve(end - begin);
  for (int64_t source = begin; source < end; ++source) {
    if (wanted_groups_[source >> layout_.group_bits]) wanted.push_back(source);
  }
  return wanted;
}

void EdgesBySource::take_next_stretch(const std::function<void(const Slice&)>& visit) {
  runs_.take_next_bucket(slice_, [&](int64_t count) { visit({slice_.data(), record_bytes_, count}); });
}

}  // namespace featcache
