#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace featcache {

/// All files are .npy. An empty path means that there is none.
struct ImportOptions {
  /// Integers of shape (2, E), or (E, 2): sources and destinations.
  std::filesystem::path edges;
  std::filesystem::path features;
  std::filesystem::path labels;
  /// By the names in kSplitNames: node ids, or one bool per node.
  std::map<std::string, std::filesystem::path> splits;
  /// By default the rows of the features or the labels, or else the largest id plus one.
  std::optional<int64_t> num_nodes;
  /// Store each distinct edge once in both directions.
  bool undirected = false;
  bool replace = false;
};

/// Returns what the user should know of how the inputs were taken.
std::vector<std::string> import_dataset(const std::filesystem::path& folder, const ImportOptions& options);

}  // namespace featcache
