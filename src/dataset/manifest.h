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

/// The part of a typed dataset that is about one type of node or of edge.
struct TypeManifest {
  /// One name for nodes; for edges those of the sources, the relation and the destinations.
  std::vector<std::string> type;
  int64_t count = 0;
  /// By role, as in Manifest. It may have "times" too, and only edges have a graph, which is in the order of the times.
  std::map<std::string, std::filesystem::path> files = {};
  std::map<std::string, TableLocation> features = {};

  [[nodiscard]] bool is_of_edges() const { return type.size() == 3; }
};

/// Its names, joined by colons.
std::string type_name(const std::vector<std::string>& type);
/// The location, with paths that hold outside the dataset's folder.
TableLocation located_in(const std::filesystem::path& folder, TableLocation location);

struct Manifest {
  int64_t num_nodes = 0;
  int64_t num_edges = 0;
  /// By role: "indptr" and "indices", and perhaps "features", "labels", the splits and more. A relative path starts at
  /// the dataset's folder.
  std::map<std::string, std::filesystem::path> files;
  /// Features that one path does not describe: several files, a tensor or raw rows. They need version 2 of the format.
  std::optional<TableLocation> features = std::nullopt;
  /// A typed dataset has only these, and is of version 2 as well.
  std::vector<TypeManifest> types = {};

  /// Of either kind, with paths that hold outside the folder.
  [[nodiscard]] std::optional<TableLocation> features_in(const std::filesystem::path& folder) const;

  /// Throws an IoError if the folder is no dataset, or is one of a later format.
  static Manifest read(const std::filesystem::path& folder);
  /// The same, but a typed dataset is a ValueError.
  static Manifest read_untyped(const std::filesystem::path& folder);
  static Manifest read_file(const File& file);
  /// The file's contents.
  [[nodiscard]] std::string text() const;
};

/// A dataset's features, if `source` is a folder, and otherwise `source` itself.
TableLocation features_of(const TableLocation& source);

}  // namespace featcache
