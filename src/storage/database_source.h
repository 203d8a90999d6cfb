#pragma once

#include "storage/rocks/changes.h"
#include "storage/row_source.h"

namespace featcache {

namespace rocks {
class Database;
}

/// A source whose updates go to a database. A FolderSource may also change that database itself, and then says so.
class DatabaseSource : public HostSource {
 public:
  [[nodiscard]] virtual rocks::Database& database() = 0;
  /// Whether the database has this row, and that it has got it. Both are only for a table with a row count.
  [[nodiscard]] virtual bool is_stored(int64_t /*id*/) const { return false; }
  virtual void note_stored(int64_t /*id*/) {}
  /// The database has other contents altogether.
  virtual void note_replaced() {}

 protected:
  using HostSource::HostSource;
};

}  // namespace featcache
