// The layouts of published datasets.
#pragma once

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
/// another layout, and refuses a heterogeneous graph by the names of its types.
std::optional<Published> find_ogb(Workspace& work, ImportOptions& options);
std::optional<Published> find_tu(Workspace& work, ImportOptions& options);
std::optional<Published> find_graphbolt(Workspace& work, ImportOptions& options);

inline void offer(Source& target, Source source) {
  if (!target) target = std::move(source);
}

[[noreturn]] inline void reject_heterogeneous(const std::filesystem::path& folder, std::string_view types) {
  fail<ValueError>(
      "{} is a heterogeneous graph ({}), but a dataset has one type of node and of edge; import one "
      "relation with --edges and --features",
      folder.string(), types);
}

}  // namespace featcache
