// featcache.json, which names the files of a dataset.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "formats/table_files.h"

namespace featcache {

inline constexpr const char* kManifestName = "featcache.json";
inline constexpr const char* kSplitNames[] = {"train", "valid", "test"};

struct Manifest {
  int64_t num_nodes = 0;
  int64_t num_edges = 0;
  /// By role: "indptr" and "indices", and perhaps "features", "labels", the splits and more. A relative path starts at
  /// the dataset's folder.
  std::map<std::string, std::filesystem::path> files;
  /// Features that one path does not describe: several files, a tensor or raw rows. They need version 2 of the format.
  std::optional<TableLocation> features = std::nullopt;

  /// Of either kind, with paths that hold outside the folder.
  [[nodiscard]] std::optional<TableLocation> features_in(const std::filesystem::path& folder) const;

  /// Throws an IoError if the folder is no dataset, or is one of a later format.
  static Manifest read(const std::filesystem::path& folder);
  static Manifest read_file(const File& file);
  /// The file's contents.
  [[nodiscard]] std::string text() const;
};

/// A dataset's features, if `source` is a folder, and otherwise `source` itself.
TableLocation features_of(const TableLocation& source);

}  // namespace featcache
