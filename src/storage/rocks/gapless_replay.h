#pragma once

#include <rocksdb/wal_filter.h>
#include <rocksdb/write_batch.h>

#include <cstring>
#include <optional>

namespace featcache::rocks {

/// Stops the replay of the logs at the first update that does not follow the one before.
///
/// A power cut can take the end of one log and spare the next. RocksDB would replay what is left of both.
class GaplessReplay final : public rocksdb::WalFilter {
 public:
  /// Must be the first thing in each batch. It goes to the log alone.
  static rocksdb::Status add_number(rocksdb::WriteBatch& batch, uint64_t number) {
    return batch.PutLogData({reinterpret_cast<const char*>(&number), sizeof number});
  }

  /// `last` is the number of the last update in the tables. Without it, nothing is replayed.
  explicit GaplessReplay(std::optional<uint64_t> last) : last_(last) {}

  WalProcessingOption LogRecordFound(unsigned long long /*log*/, const std::string& /*name*/,
                                     const rocksdb::WriteBatch& batch, rocksdb::WriteBatch* /*changed_batch*/,
                                     bool* /*changed*/) override {
    if (batch.Count() == 0) return WalProcessingOption::kContinueProcessing;  // RocksDB writes such marks itself.
    NumberReader reader;
    batch.Iterate(&reader).PermitUncheckedError();
    if (!last_ || reader.number != *last_ + 1) return WalProcessingOption::kStopReplay;
    last_ = reader.number;
    return WalProcessingOption::kContinueProcessing;
  }

  [[nodiscard]] const char* Name() const override { return "GaplessReplay"; }

 private:
  struct NumberReader final : rocksdb::WriteBatch::Handler {
    void LogData(const rocksdb::Slice& data) override {
      if (data.size() == sizeof number) std::memcpy(&number, data.data(), sizeof number);
    }
    bool Continue() override { return number == 0; }

    uint64_t number = 0;
  };

  std::optional<uint64_t> last_;
};

}  // namespace featcache::rocks
