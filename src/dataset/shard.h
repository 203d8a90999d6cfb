#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "formats/table_files.h"

namespace featcache {

struct ShardOptions {
  int64_t world_size = 0;
  /// The ranks whose shards to write. Empty for all.
  std::vector<int64_t> ranks;
  /// Is told how many of the file's rows are done, and how many it has.
  std::function<void(int64_t, int64_t)> progress;
};

/// Splits a table: row i goes to position i / world_size of `folder`/shard-R-of-N.npy, where R is i % world_size.
/// None of those files may exist, and each appears only once it is whole. Returns their paths.
std::vector<std::filesystem::path> shard_file(const TableLocation& location, const std::filesystem::path& folder,
                                              const ShardOptions& options);

}  // namespace featcache
