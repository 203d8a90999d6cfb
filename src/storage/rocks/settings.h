// How RocksDB is set up, and the keys in it. Both are part of the stored format.
#pragma once

#include <rocksdb/db.h>
#include <rocksdb/file_system.h>
#include <rocksdb/options.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

namespace featcache::rocks {

/// A letter, then a number in big-endian order, so that RocksDB sorts keys as their numbers.
class Key {
 public:
  /// A row under its id.
  static constexpr char kRow = 'r';
  /// The ids that one update wrote for the first time, under the first of them.
  static constexpr char kNewIds = 'n';
  /// Under 0, the number of updates. Each one merges a 1 into it, so the sum falls if any of them is lost.
  static constexpr char kCount = 'c';
  /// Under 0, the last `Update::step`.
  static constexpr char kStep = 's';

  Key() = default;
  Key(char kind, uint64_t number) {
    bytes_[0] = kind;
    number = __builtin_bswap64(number);
    std::memcpy(&bytes_[1], &number, sizeof number);
  }

  /// Of a key in the database.
  static uint64_t number_of(const rocksdb::Slice& key) {
    uint64_t number = 0;
    std::memcpy(&number, key.data() + 1, std::min(sizeof number, key.size() - 1));
    return __builtin_bswap64(number);
  }

  [[nodiscard]] rocksdb::Slice slice() const { return {bytes_.data(), bytes_.size()}; }

 private:
  std::array<char, 9> bytes_ = {};
};

/// Throws for a version of RocksDB in which closing a read-only handle can delete the new files of a writer. A database
/// has both while it opens or recovers.
void require_safe_rocksdb(const std::string& version);

/// For one database. `files`, if set, stands between RocksDB and the system.
std::unique_ptr<rocksdb::Env> make_environment(const std::shared_ptr<rocksdb::FileSystem>& files);

/// The environment must outlive the database.
rocksdb::Options database_options(rocksdb::Env& environment);

/// RocksDB's own Open takes a plain pointer in older versions, and only a unique_ptr from 11 on.
rocksdb::Status open_database(const rocksdb::Options& options, const std::string& path, bool read_only,
                              std::unique_ptr<rocksdb::DB>& db);

}  // namespace featcache::rocks
