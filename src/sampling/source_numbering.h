// Numbers a block's sources on the CPU, in order of first appearance.
#pragma once

#include <bit>
#include <cstring>
#include <limits>
#include <span>

#include "runtime/arrays.h"
#include "sampling/sample_hop.h"

namespace featcache {

template <class Id>
class SourceNumbering {
 public:
  /// For `edges` sources below `num_nodes`. The known nodes get the first numbers, and must outlive this object.
  SourceNumbering(std::span<const Id> known, int64_t edges, int64_t num_nodes) : known_(known) {
    const int64_t max_new = std::min(edges, num_nodes);
    check_block_size(std::ssize(known), max_new, std::numeric_limits<Id>::max());
    // `number` writes one node too many.
    nodes_ = Array::empty({std::ssize(known) + max_new + 1}, dtype_of<Id>());
    const auto max_distinct = static_cast<uint64_t>(std::min(std::ssize(known) + edges, num_nodes));
    table_ = make_records<Entry>(static_cast<int64_t>(std::bit_ceil(max_distinct + max_distinct / 2 + 2)));
  }

  /// Replaces each of the next sources by its number.
  void number(std::span<Id> sources) {
    constexpr size_t kAhead = 16;
    const Table table = started_table();
    Id* nodes = elements<Id>(nodes_);
    int64_t count = count_;
    for (size_t edge = 0; edge < sources.size(); ++edge) {
      if (edge + kAhead < sources.size()) __builtin_prefetch(table.entries + table.start(sources[edge + kAhead]));
      const Id node = sources[edge];
      Entry& entry = table.find(node);
      const Id is_new = entry.number >> kSignBit;  // All ones, or zero.
      const Id number = (static_cast<Id>(count) & is_new) | (entry.number & ~is_new);
      entry = {node, number};
      sources[edge] = number;
      nodes[count] = node;
      count -= is_new;
    }
    count_ = count;
  }

  /// The node that each number stands for.
  [[nodiscard]] Array nodes() {
    started_table();
    return slice(nodes_, 0, count_);
  }

 private:
  static constexpr int kSignBit = 8 * sizeof(Id) - 1;

  /// All ones while it is empty.
  struct Entry {
    Id node;
    Id number;
  };

  struct Table {
    Entry* entries;
    uint64_t size;
    int shift = 64 - std::countr_zero(size);

    [[nodiscard]] uint64_t start(Id node) const { return static_cast<uint64_t>(node) * 0x9e3779b97f4a7c15ULL >> shift; }
    [[nodiscard]] Entry& find(Id node) const {
      uint64_t at = start(node);
      // One test, which seldom fails, for "this node or empty": whether a node is new is too random to branch on.
      while (((entries[at].node ^ node) & ~(entries[at].node >> kSignBit)) != 0) at = (at + 1) & (size - 1);
      return entries[at];
    }
  };

  /// Not in the constructor, so that other threads can draw edges meanwhile.
  Table started_table() {
    const Table table{elements<Entry>(table_), static_cast<uint64_t>(table_.size())};
    if (std::exchange(started_, true)) return table;
    std::memset(table.entries, 0xff, table.size * sizeof(Entry));
    Id* nodes = elements<Id>(nodes_);
    for (const Id node : known_) {
      if (Entry& entry = table.find(node); entry.node < 0) entry = {node, static_cast<Id>(count_)};
      nodes[count_++] = node;
    }
    return table;
  }

  std::span<const Id> known_;
  Array nodes_;
  Array table_;
  int64_t count_ = 0;
  bool started_ = false;
};

}  // namespace featcache
