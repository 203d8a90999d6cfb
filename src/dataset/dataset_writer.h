#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "dataset/manifest.h"
#include "featcache/graph.h"

namespace featcache {

/// Builds a dataset in a hidden folder beside its destination, where it then appears whole or not at all.
class DatasetWriter {
 public:
  /// The destination must be missing or empty. With `replace` it may also be a dataset that holds nothing but its own
  /// files, and none of `inputs`.
  DatasetWriter(const std::filesystem::path& folder, bool replace,
                const std::vector<std::filesystem::path>& inputs = {});
  DatasetWriter(const DatasetWriter&) = delete;
  DatasetWriter& operator=(const DatasetWriter&) = delete;
  ~DatasetWriter();

  /// Throws if the disk has less room, before any of it is filled.
  void require_space(int64_t bytes) const;

  /// For files that are gone before `commit`.
  [[nodiscard]] const std::filesystem::path& scratch_folder() const { return staging_; }

  void set_counts(int64_t nodes, int64_t edges);
  void add_graph(const Graph& graph);
  void add_array(const std::string& role, const ArrayView& array);
  /// Where the caller is to create, and sync, the file for this role.
  std::filesystem::path add_file(const std::string& role, const char* extension = ".npy");
  /// Refers to the features where they lie.
  void refer_to_features(TableLocation location, bool is_one_npy);
  /// Where the file for this role is, if it has been added.
  [[nodiscard]] std::optional<std::filesystem::path> find_file(const std::string& role) const;

  /// For a typed dataset. Returns what `write` has added by the calls above, whose files get names of their own that
  /// show the `label`. They belong to the dataset once they are in a type.
  Manifest write_part(std::string_view label, const std::function<void()>& write);
  void add_type(TypeManifest type) { manifest_.types.push_back(std::move(type)); }

  void commit();

 private:
  std::filesystem::path folder_;
  std::filesystem::path staging_;
  Manifest manifest_;
  /// Of the names of the current part's files.
  std::string prefix_;
  int64_t parts_ = 0;
  bool replacing_ = false;
};

}  // namespace featcache
