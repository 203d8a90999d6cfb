// The file store.json, which says what a folder of rows holds.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "featcache/array.h"

namespace featcache::rocks {

/// Tells a table's files from others, wherever they are moved.
struct FileIdentity {
  int64_t num_rows = 0;
  int64_t bytes = 0;
  /// Of the header, and of samples of the rows.
  uint64_t checksum = 0;
};

struct Description {
  Shape row_shape;
  DType dtype;
  /// Set for an update folder, and not for a KvFeature's.
  std::optional<FileIdentity> file = std::nullopt;

  static Description read(const std::filesystem::path& path);
  [[nodiscard]] std::string text() const;
};

}  // namespace featcache::rocks
