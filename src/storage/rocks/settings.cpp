#include "storage/rocks/settings.h"

#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/merge_operator.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>

#include <utility>

#include "base/fail.h"
#include "storage/rocks/log_guard.h"
#include "storage/rocks/shared_jobs.h"

namespace featcache::rocks {
namespace {

/// Errors reach the user as exceptions. A log file would need space, and a folder that can be written.
class NoLog final : public rocksdb::Logger {
 public:
  NoLog() : Logger(rocksdb::InfoLogLevel::HEADER_LEVEL) {}
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(rocksdb::InfoLogLevel /*level*/, const char* /*format*/, va_list /*arguments*/) override {}
};

/// A database that has failed is opened again, which cures more than RocksDB's own recovery does.
class NoRecovery final : public rocksdb::EventListener {
 public:
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* recover) override {
    *recover = false;
  }
};

class AddCounts final : public rocksdb::AssociativeMergeOperator {
 public:
  bool Merge(const rocksdb::Slice& /*key*/, const rocksdb::Slice* earlier, const rocksdb::Slice& added,
             std::string* result, rocksdb::Logger* /*log*/) const override {
    uint64_t sum = 0;
    for (const rocksdb::Slice* part : {earlier, &added}) {
      if (part == nullptr) continue;
      uint64_t count = 0;
      if (part->size() != sizeof count) return false;
      std::memcpy(&count, part->data(), sizeof count);
      sum += count;
    }
    result->assign(reinterpret_cast<const char*>(&sum), sizeof sum);
    return true;
  }
  /// RocksDB's own operator of this name does the same, so its tools can open the database.
  [[nodiscard]] const char* Name() const override { return "UInt64AddOperator"; }
};

}  // namespace

void require_safe_rocksdb(const std::string& version) {
  if (version == "11.1.0" || version == "11.1.1")
    fail<IoError>("RocksDB {} can delete files that hold updates; install 11.1.2 or later to write any", version);
}

std::unique_ptr<rocksdb::Env> make_environment(const std::shared_ptr<rocksdb::FileSystem>& files) {
  return with_shared_threads(rocksdb::NewCompositeEnv(guard_logs(files ? files : rocksdb::FileSystem::Default())));
}

rocksdb::Options database_options(rocksdb::Env& environment) {
  rocksdb::Options options;
  options.env = &environment;
  options.info_log = std::make_shared<NoLog>();
  options.listeners.push_back(std::make_shared<NoRecovery>());
  options.merge_operator = std::make_shared<AddCounts>();
  // The default mode drops, without a word, all that follows a damaged byte of the log.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.allow_fallocate = false;
  options.max_background_flushes = 1;
  options.max_background_compactions = 2;
  options.max_file_opening_threads = 2;

  // Rows hardly compress, and are overwritten at random: universal compaction rewrites them least often.
  options.compression = rocksdb::kNoCompression;
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.compaction_options_universal.max_size_amplification_percent = 100;
  options.target_file_size_base = uint64_t{1} << 30;  // Every file stays open.
  options.write_buffer_size = size_t{64} << 20;
  options.max_write_buffer_number = 3;
  options.allow_concurrent_memtable_write = false;
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.01;

  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;  // The tiers above keep what is read often.
  table.checksum = rocksdb::kXXH3;
  table.format_version = 5;  // Later versions of RocksDB would write what earlier ones cannot read.
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

rocksdb::Status open_database(const rocksdb::Options& options, const std::string& path, bool read_only,
                              std::unique_ptr<rocksdb::DB>& db) {
#if ROCKSDB_MAJOR >= 11
  std::unique_ptr<rocksdb::DB> opened;
#else
  rocksdb::DB* opened = nullptr;
#endif
  rocksdb::Status status =
      read_only ? rocksdb::DB::OpenForReadOnly(options, path, &opened) : rocksdb::DB::Open(options, path, &opened);
  db = std::unique_ptr<rocksdb::DB>(std::exchange(opened, nullptr));
  return status;
}

}  // namespace featcache::rocks
