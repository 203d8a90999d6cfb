#pragma once

#include <functional>

#include "runtime/memory_account.h"

namespace featcache::rocks {

/// The memtables that all databases of a process are filling may hold this much together.
inline constexpr int64_t kWriteBufferBytes = int64_t{256} << 20;

/// One database's share of that. When the total is exceeded, the largest memtable is flushed. RocksDB's own
/// WriteBufferManager flushes the database that is being written, so a few idle ones could make every write a flush.
class WriteBuffer {
 public:
  /// `try_flush` starts a flush and does not wait for it, or returns false. It is called on any writer's thread.
  explicit WriteBuffer(std::function<bool()> try_flush);
  WriteBuffer(const WriteBuffer&) = delete;
  WriteBuffer& operator=(const WriteBuffer&) = delete;
  ~WriteBuffer();

  /// The size of the database's memtable, after a write. The caller must hold no lock that `try_flush` takes.
  void resize(int64_t bytes);

 private:
  struct All;

  All& all_;
  std::function<bool()> try_flush_;
  /// Guarded by the lock of `all_`.
  MemoryCharge charge_{MemoryUse::kStaging, Placement::cpu()};
};

}  // namespace featcache::rocks
