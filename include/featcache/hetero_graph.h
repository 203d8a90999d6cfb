// Graphs with types of nodes and of edges, and with times. See docs/typed.md.
#pragma once

#include <compare>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "featcache/graph.h"

namespace featcache {

namespace detail {
struct HeteroParts;
}

struct EdgeType {
  std::string source;
  std::string relation;
  std::string destination;

  /// "source:relation:destination", which is the type of its features in a FeatureStore. No other type of a graph, of
  /// nodes or of edges, may have the same name.
  [[nodiscard]] std::string name() const { return source + ':' + relation + ':' + destination; }
  auto operator<=>(const EdgeType&) const = default;
};

struct Relation {
  EdgeType type;
  /// Its sources and its destinations are the nodes of those two types, each numbered from 0.
  Graph graph;
};

struct HeteroGraphOptions {
  /// Needed for the types that no relation has, and checked for the others.
  std::map<std::string, int64_t> num_nodes = {};
  /// int32 or int64, in any one unit: a time for each node of a type, and for each edge of a relation by its number.
  /// An edge counts from the later of its own time and its source's. Without either it is always there.
  std::map<std::string, Array> node_times = {};
  std::map<EdgeType, Array> edge_times = {};
};

/// An immutable graph of several relations, which all lie in one place. Copies share their arrays.
///
/// A graph with one type of node, but with times, is a HeteroGraph of one relation.
class HeteroGraph {
 public:
  /// No types.
  HeteroGraph();
  /// It shares the arrays where it can, so they must not change afterwards. Each node's edges are put in the order of
  /// their times, and of their numbers among equal times; they keep their numbers.
  explicit HeteroGraph(const std::vector<Relation>& relations, const HeteroGraphOptions& options = {},
                       Stream stream = {});

  /// In the order in which they were given.
  [[nodiscard]] const std::vector<Relation>& relations() const;
  /// An unknown type is an IndexError.
  [[nodiscard]] const Graph& at(const EdgeType& type) const;
  /// It has every type of node.
  [[nodiscard]] const std::map<std::string, int64_t>& num_nodes() const;
  /// As they were given, but int64 and lying with the graph.
  [[nodiscard]] const std::map<std::string, Array>& node_times() const;
  [[nodiscard]] const std::map<EdgeType, Array>& edge_times() const;
  [[nodiscard]] Placement placement() const;

  /// Blocks until the copy is complete.
  [[nodiscard]] HeteroGraph to(Placement where, Stream stream = {}) const;

 private:
  friend struct detail::HeteroParts;
  explicit HeteroGraph(std::shared_ptr<const detail::HeteroParts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const detail::HeteroParts> parts_;
};

}  // namespace featcache
