#pragma once

#include <atomic>
#include <vector>

#include "formats/table_files.h"
#include "storage/rocks/key_reader.h"

namespace featcache {

/// The updated rows of a table's files: which they are, as a bit per row in memory, and their values, in RocksDB.
class UpdateFolder {
 public:
  /// Throws if the folder belongs to another table. Its files must not be set to direct I/O yet.
  UpdateFolder(const TableFiles& table, const std::filesystem::path& folder, bool read_only,
               std::shared_ptr<rocksdb::FileSystem> files = nullptr);

  [[nodiscard]] bool holds(int64_t id) const {
    return (bits_[id / 64].load(std::memory_order_acquire) >> (id % 64) & 1) != 0;
  }
  [[nodiscard]] int64_t num_rows() const { return num_rows_; }

  /// Only for rows that it `holds`.
  [[nodiscard]] rocks::KeyReader& reader() { return reader_; }
  [[nodiscard]] rocks::Database& database() { return database_; }
  void write(const Update& update);

 private:
  void mark(std::span<const int64_t> ids);

  rocks::Database database_;
  std::vector<std::atomic<uint64_t>> bits_;
  std::atomic<int64_t> num_rows_ = 0;
  rocks::KeyReader reader_;
};

}  // namespace featcache
