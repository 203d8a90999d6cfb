#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "formats/table_files.h"

namespace featcache {

struct CompactResult {
  int64_t rows = 0;
  int64_t updated_rows = 0;
};

/// Writes the table as one .npy file, with the rows of its update folder merged in, to `out`, which must not exist. It
/// changes neither input, and `out` appears only once it is whole and synced. `progress` gets the rows that are done,
/// and all rows.
CompactResult compact(const TableLocation& table, const std::filesystem::path& updates,
                      const std::filesystem::path& out, const std::function<void(int64_t, int64_t)>& progress = {});

}  // namespace featcache
