// The layouts of published datasets.
#pragma once

#include <set>

#include "dataset/import/nodes.h"

namespace featcache {

/// What a folder says beyond the options that it fills in.
struct Published {
  /// What gives the options' `num_nodes`.
  std::string count_origin = "--num-nodes";
  std::optional<int64_t> num_edges = {};
  /// Each edge stands for its reverse too.
  bool both_ways = false;
  /// The labels are a column, which becomes one dimension.
  bool flat_labels = false;
  /// They write parts that are no single input, once the nodes are known.
  std::function<void(Workspace&, Nodes&)> write_features = {};
  std::function<void(Workspace&, Nodes&)> write_labels = {};
  std::function<void(Workspace&, Nodes&)> write_rest = {};
};

/// Fills in the inputs that `options` lacks from its folder, which `work` has too. Each returns nothing for a folder of
/// another layout. For a typed graph it fills in the options' `types`.
std::optional<Published> find_typed_ogb(Workspace& work, ImportOptions& options);
/// MAG240M and IGB.
std::optional<Published> find_processed(Workspace& work, ImportOptions& options);
std::optional<Published> find_ogb(Workspace& work, ImportOptions& options);
std::optional<Published> find_tu(Workspace& work, ImportOptions& options);
std::optional<Published> find_graphbolt(Workspace& work, ImportOptions& options);

inline void offer(Source& target, Source source) {
  if (!target.is_given()) target = std::move(source);
}

/// The names within it, or none if it is no folder.
std::set<std::string> names_within(const std::filesystem::path& folder);
/// The three parts of a name such as "author___writes___paper", or nothing if it has another number.
std::optional<std::vector<std::string>> relation_in(std::string_view name, std::string_view separator);

}  // namespace featcache
