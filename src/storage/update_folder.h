#pragma once

#include "formats/table_files.h"
#include "storage/rocks/key_reader.h"
#include "storage/row_bits.h"

namespace featcache {

/// The updated rows of a table's files: which they are, as a bit per row in memory, and their values, in RocksDB.
class UpdateFolder {
 public:
  /// Throws if the folder belongs to another table. Its files must not be set to direct I/O yet.
  UpdateFolder(const TableFiles& table, const std::filesystem::path& folder, bool read_only,
               std::shared_ptr<rocksdb::FileSystem> files = nullptr);

  [[nodiscard]] bool holds(int64_t id) const { return held_.contains(id); }
  [[nodiscard]] int64_t num_rows() const { return held_.size(); }
  /// Whether it holds the row, or did before its database was replaced. Those who keep copies of the file's rows, and
  /// hear of no update, must not serve these.
  [[nodiscard]] bool has_held(int64_t id) const { return holds(id) || (has_lost_rows() && held_before_.contains(id)); }
  [[nodiscard]] bool has_lost_rows() const { return held_before_.size() > 0; }

  /// As KeyReader's methods, and only for rows that it `holds`.
  void read(std::span<const int64_t> ids, const RowMap& out, Completion done);
  [[nodiscard]] int64_t lookups() const { return reader_.lookups(); }

  [[nodiscard]] rocks::Database& database() { return database_; }
  void write(const Update& update);
  /// As DatabaseSource's methods.
  void note_stored(int64_t id) { held_.insert(id); }
  void note_replaced();

 private:
  void find_held_rows(RowBits& held) const;

  rocks::Database database_;
  RowBits held_;
  RowBits held_before_;
  rocks::KeyReader reader_;
};

}  // namespace featcache
