#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/table_files.h"

namespace featcache {

class Nodes;
class Workspace;

/// A file of text, Parquet, .npy, .npz or .pt, or an array in memory.
struct Source {
  Source() = default;
  /// "FILE", or "FILE:KEY" if there is no file of that whole name.
  Source(const std::filesystem::path& text);
  Source(std::filesystem::path file, std::string name, std::optional<bool> has_header = {})
      : path(std::move(file)), key(std::move(name)), header(has_header) {}

  explicit operator bool() const { return !path.empty(); }
  /// For an attribute of a type: it has no file, as the key names columns of the type's own tables.
  [[nodiscard]] bool is_own_columns() const { return path.empty() && !key.empty(); }
  [[nodiscard]] bool is_given() const { return !path.empty() || !key.empty(); }

  std::filesystem::path path;
  /// An archive's array, or a table's columns.
  std::string key;
  /// Whether a table has a header. By default that is worked out.
  std::optional<bool> header;
  /// Likewise; see records.h.
  std::optional<char> separator;
  int64_t skipped_lines = 0;
  /// Set if the file is nothing but such numbers, one after the other.
  std::optional<DType> raw_dtype;
  /// If set, `path` only names it in messages.
  std::optional<Array> elements;
};

/// What is said of one type of node or of edge. Each is a flag that docs/import-typed.md describes.
struct TypeOptions {
  struct Features {
    Source first;
    /// As `ImportOptions::more_features`.
    TableLocation more = {};
  };
  /// A column of the type's tables that names a node of another type.
  struct ForeignKey {
    std::string column;
    std::string target;
  };

  /// As in TypeManifest.
  std::vector<std::string> type;
  /// The files that list the nodes or the edges, in order. A folder stands for its files.
  std::vector<Source> tables = {};
  /// The type exists even without tables or a count.
  bool is_declared = false;
  std::optional<int64_t> count = {};
  /// The tables' columns are heads, relations and tails, and the relations become the labels.
  bool has_triples = false;
  std::vector<ForeignKey> foreign_keys = {};

  Source times = {};
  /// The column of the foreign key whose target gives each node its time.
  std::string time_key = {};
  std::map<std::string, Features> features = {};
  Source labels = {};
  /// In place of `labels`, for a published dataset whose labels are no single input.
  std::function<void(Workspace&, Nodes&)> write_labels = {};
  std::map<std::string, Source> splits = {};

  [[nodiscard]] bool is_of_edges() const { return type.size() == 3; }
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

  /// With any, the dataset is typed, and these take the place of the inputs above.
  std::deque<TypeOptions> types;
  /// Each relation gets one in the other direction, with the same numbers and attributes.
  bool reverse = false;
  /// As for strptime. By default dates are those of ISO 8601.
  std::string time_format;
  /// Dates become the number of such ticks since 1970, by default of seconds.
  std::optional<int64_t> ticks_per_second;

  int64_t memory_bytes = int64_t{1} << 30;
  bool replace = false;
  ImportProgress progress;

  /// Its entry among `types`, which is added if there is none.
  TypeOptions& of_type(const std::vector<std::string>& type);
};

/// Returns what the user should know of how the inputs were taken.
std::vector<std::string> import_dataset(const std::filesystem::path& folder, ImportOptions options);

}  // namespace featcache
