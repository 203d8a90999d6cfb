#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/table_files.h"

namespace featcache {

/// A file of text, .npy, .npz or .pt, or an array in memory.
struct Source {
  Source() = default;
  /// "FILE", or "FILE:KEY" if there is no file of that whole name.
  Source(const std::filesystem::path& text);
  Source(std::filesystem::path file, std::string name, std::optional<bool> has_header = {})
      : path(std::move(file)), key(std::move(name)), header(has_header) {}

  explicit operator bool() const { return !path.empty(); }

  std::filesystem::path path;
  /// An archive's array, or a table's columns.
  std::string key;
  /// Whether a table has a header. By default that is worked out.
  std::optional<bool> header;
  /// Likewise; see records.h.
  std::optional<char> separator;
  /// If set, `path` only names it in messages.
  std::optional<Array> elements;
};

/// Hears of each step's progress on the importing thread, and may throw to give the import up.
using ImportProgress = std::function<void(std::string_view step, int64_t done, int64_t total)>;

/// Each is a flag of `featcache import`, which docs/import.md describes.
struct ImportOptions {
  /// A published dataset. It supplies the inputs that are not given.
  std::filesystem::path from;
  Source edges;
  /// Further files of edges, which follow those in order.
  std::vector<Source> more_edges;
  Source features;
  /// Further files of features, whose rows follow those, and what raw files hold. Its key is not used.
  TableLocation more_features;
  Source labels;
  /// By the names in kSplitNames.
  std::map<std::string, Source> splits;
  /// Which of several splits: a number from 0 among masks, or the name of OGB's split or GraphBolt's task.
  std::string split_choice;

  std::optional<int64_t> num_nodes;
  bool one_based = false;
  bool relabel = false;
  /// With `relabel`: the nodes' names in order.
  Source node_names;
  /// A column, or "none". By default it is worked out.
  std::string id_column;
  /// Inputs without ids are in the order of the nodes, even if the features' rows are in another.
  bool in_node_order = false;
  bool decimal_comma = false;
  bool text_labels = false;

  bool undirected = false;
  bool drop_repeats = false;
  bool drop_self_loops = false;

  /// A float type for the features.
  std::optional<DType> dtype;
  Codec quantize = Codec::kNone;
  bool copy_features = false;
  /// The width of random features, for a graph without any.
  std::optional<int64_t> random_features;

  int64_t memory_bytes = int64_t{1} << 30;
  bool replace = false;
  ImportProgress progress;
};

/// Returns what the user should know of how the inputs were taken.
std::vector<std::string> import_dataset(const std::filesystem::path& folder, ImportOptions options);

}  // namespace featcache
