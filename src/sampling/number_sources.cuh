// Numbering a hop's sources on a device.
//
// The candidates of a hop are its destinations followed by the source of each sampled edge. A hash table finds each
// node's first position among them, and a scan over those first appearances numbers the new nodes, as the CPU does.
#pragma once

#include "runtime/launch.cuh"
#include "sampling/sample_hop.h"

namespace featcache {

/// A hop's sizes, where kernels can read and write them.
struct HopSizes {
  int64_t destinations;
  int64_t edges;
};

struct NodeEntry {
  /// All bits are set in an empty entry.
  unsigned long long node;
  uint32_t first_position;
  /// The node's number among the block's sources, if it is no destination.
  uint32_t number;
};

struct Numbering {
  /// In device memory. The host knows only that together they are at most `capacity`.
  const HopSizes* sizes;
  int64_t capacity;
  IdSpan frontier;
  /// Each edge's source node is nodes_of_edges[positions[edge]], or without positions nodes_of_edges[edge].
  IdSpan nodes_of_edges;
  int64_t* positions = nullptr;
  /// If it has data, each position is replaced by its entry here.
  IdSpan edge_ids = {};

  /// Results: the number of each edge's source, and the node of each number.
  IdSink sources;
  IdSink nodes;
  /// The number of nodes goes to both. Either may be null.
  int64_t* node_count;
  int64_t* reported_node_count = nullptr;

  /// Scratch, from `attach_scratch`.
  NodeEntry* table = nullptr;
  uint32_t table_size = 0;
  uint32_t* entries = nullptr;
  uint32_t* scan_words = nullptr;

  /// Returns the memory, which must be kept until the kernels are queued.
  [[nodiscard]] Array attach_scratch(const Operation& op);

  /// All threads of some kernel must call it before `queue_numbering`.
  __device__ void clear_scratch() const {
    for (int64_t i = cuda::thread_index(); i < table_size; i += cuda::thread_count())
      reinterpret_cast<uint4*>(table)[i] = {~0U, ~0U, ~0U, ~0U};
    for (int64_t i = cuda::thread_index(); i * cuda::kBlockSize < capacity; i += cuda::thread_count())
      scan_words[i] = 0;
  }
};

/// Two launches.
void queue_numbering(const Numbering& numbering, Stream stream);

}  // namespace featcache
