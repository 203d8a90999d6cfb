#pragma once

#include <filesystem>

#include "featcache/feature_store.h"
#include "featcache/hetero_graph.h"

namespace featcache {

/// A folder that `featcache import` has made of a graph with types or times. As for a Dataset, do not rewrite its files
/// while it is open.
struct HeteroDataset {
  /// Maps the graph, the times, the labels and the splits, and opens each feature as a DiskFeature.
  static HeteroDataset open(const std::filesystem::path& folder);

  /// The edges of each type are numbered as in their files.
  HeteroGraph graph;
  /// Ready to make a FeatureStore of. A relation and its reverse have the same objects.
  std::vector<FeatureStore::Entry> features;
  /// By the type's name, or by `EdgeType::name`, for the types that have any. A split has ids of nodes or of edges.
  std::map<std::string, Array> labels;
  std::map<std::string, Array> train;
  std::map<std::string, Array> valid;
  std::map<std::string, Array> test;
};

}  // namespace featcache
