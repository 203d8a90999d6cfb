// How many updates a folder must hold, kept outside RocksDB.
//
// RocksDB takes some damage to its log or its manifest, such as a wrong length, for the end of the file. It then opens
// without an error, and with older rows. This record tells that from a crash.
#pragma once

#include <cstdint>
#include <filesystem>

#include "io/file.h"

namespace featcache::rocks {

struct Progress {
  /// Updates that reached the log, and those of them that would survive a power cut.
  uint64_t written = 0;
  uint64_t synced = 0;
  /// The log of the last update, and its size after that one.
  uint64_t log_number = 0;
  uint64_t log_bytes = 0;
  /// Of the machine's run in which the record was saved; 0 if unknown.
  uint64_t boot = 0;

  /// Throws an IoError if the file is damaged. An empty one asks for nothing.
  static Progress load(const File& file);
  /// It is one sector, so it is never torn. One that a power cut leaves behind only asks for less.
  void save(const File& file) const;

  [[nodiscard]] bool is_from_this_boot() const;
  /// The fewest updates that the intact database in `folder` can hold.
  [[nodiscard]] uint64_t least_updates(const std::filesystem::path& folder) const;
};

}  // namespace featcache::rocks
