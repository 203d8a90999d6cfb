// What the library needs of a HeteroGraph beyond its public interface.
#pragma once

#include <atomic>
#include <deque>

#include "featcache/hetero_graph.h"

namespace featcache::detail {

/// Types of node and relations are known here by their positions: in `num_nodes`, and in `relations`.
struct HeteroParts {
  struct NodeType {
    NodeType(std::string type, int64_t nodes, const Array* own_times)
        : name(std::move(type)), count(nodes), times(own_times) {}
    NodeType(const NodeType&) = delete;
    NodeType& operator=(const NodeType&) = delete;
    ~NodeType() { delete by_time_.load(); }

    /// Only if it has times: its nodes in the order of those, lying with them. The first call sorts.
    [[nodiscard]] const Array& nodes_by_time() const;

    std::string name;
    int64_t count;
    /// Null if it has none.
    const Array* times;

   private:
    /// There is no lock, which a forked child might inherit held.
    mutable std::atomic<const Array*> by_time_ = nullptr;
  };
  /// A relation's types of node.
  struct Ends {
    size_t source;
    size_t destination;
  };

  static const HeteroParts& of(const HeteroGraph& graph) { return *graph.parts_; }
  /// As HeteroGraph's constructor. With `is_sorted`, it trusts that the edges are in the order of their times.
  static HeteroGraph make(std::vector<Relation> relations, const HeteroGraphOptions& options, bool is_sorted,
                          Stream stream);

  /// Both throw an IndexError that lists the types.
  [[nodiscard]] size_t position_of(const std::string& node_type) const;
  [[nodiscard]] size_t position_of(const EdgeType& type) const;
  [[nodiscard]] bool has_times() const { return !node_times.empty() || !edge_times.empty(); }

  std::vector<Relation> relations;
  std::map<std::string, int64_t> num_nodes;
  std::map<std::string, Array> node_times;
  std::map<EdgeType, Array> edge_times;
  Placement placement;
  /// That of every relation's graph. It holds the id of any node.
  DType id_type = kInt32;
  std::deque<NodeType> node_types;
  /// By relation.
  std::vector<Ends> ends;
};

}  // namespace featcache::detail
