#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "featcache/graph.h"
#include "featcache/tiers.h"

namespace featcache {

/// A folder made by `featcache import` or `featcache generate`. Do not rewrite its files while it is open: its
/// features, its graph and a loader's labels then give an IoError, but nothing guards your own reads of its arrays.
struct Dataset {
  /// Maps the graph, the labels and the splits, and opens the features as a DiskFeature. The dataset says what their
  /// files hold, so the options must not.
  static Dataset open(const std::filesystem::path& folder, const DiskOptions& options = {});

  /// Its edges are numbered as in the imported file, unless the import added or dropped any.
  Graph graph;
  /// Null if the dataset has no features.
  std::shared_ptr<Feature> features;
  /// Empty unless they are one .npy file.
  std::filesystem::path features_path;
  std::optional<Array> labels;
  /// Node ids. A missing training split holds every node, and takes no memory until it is read. A missing other one is
  /// empty.
  Array train;
  Array valid;
  Array test;
  /// For a collection of graphs, which `graph` holds side by side: each node's graph, and a row for each graph.
  std::optional<Array> graph_ids;
  std::optional<Array> graph_labels;
};

}  // namespace featcache
