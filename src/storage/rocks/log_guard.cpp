#include "storage/rocks/log_guard.h"

#include <rocksdb/file_system.h>

#include <cstring>
#include <filesystem>
#include <utility>

namespace featcache::rocks {
namespace {

using rocksdb::IOStatus;

thread_local bool keeps_tables = false;

/// A log is blocks of records. A record's header is a checksum of 4 bytes, a length of 2, and a type.
class GuardedLog final : public rocksdb::FSSequentialFileOwnerWrapper {
 public:
  using FSSequentialFileOwnerWrapper::FSSequentialFileOwnerWrapper;

  IOStatus Read(size_t count, const rocksdb::IOOptions& options, rocksdb::Slice* result, char* scratch,
                rocksdb::IODebugContext* debug) override {
    IOStatus status = target()->Read(count, options, result, scratch, debug);
    if (!status.ok()) return status;
    if (result->data() != scratch) std::memmove(scratch, result->data(), result->size());
    *result = {scratch, result->size()};
    const uint64_t begin = offset_;
    offset_ += result->size();
    while (next_field_ < offset_) take_field(reinterpret_cast<uint8_t&>(scratch[next_field_ - begin]));
    return status;
  }

 private:
  static constexpr uint64_t kBlockBytes = 32768;
  static constexpr uint64_t kHeaderBytes = 7;
  static constexpr uint64_t kChecksumBytes = 4;
  static constexpr uint8_t kUnusedType = 64;

  static bool is_recyclable(uint8_t type) { return (type >= 5 && type <= 8) || type == 11 || type == 131; }

  /// A byte of the length, or the type. A read may end between any two.
  void take_field(uint8_t& byte) {
    if (const uint64_t field = next_field_++ - record_ - kChecksumBytes; field < 2) {
      length_ |= uint64_t{byte} << (8 * field);
      return;
    }
    if (is_recyclable(byte)) byte = kUnusedType;
    const uint64_t next_block = (record_ / kBlockBytes + 1) * kBlockBytes;
    record_ += kHeaderBytes + std::exchange(length_, 0);
    if (record_ + kHeaderBytes > next_block) record_ = next_block;
    next_field_ = record_ + kChecksumBytes;
  }

  uint64_t offset_ = 0;
  uint64_t record_ = 0;
  uint64_t next_field_ = kChecksumBytes;
  uint64_t length_ = 0;
};

class GuardedFiles final : public rocksdb::FileSystemWrapper {
 public:
  using FileSystemWrapper::FileSystemWrapper;

  [[nodiscard]] const char* Name() const override { return "GuardedFiles"; }

  IOStatus NewSequentialFile(const std::string& path, const rocksdb::FileOptions& options,
                             std::unique_ptr<rocksdb::FSSequentialFile>* file,
                             rocksdb::IODebugContext* debug) override {
    IOStatus status = target()->NewSequentialFile(path, options, file, debug);
    const std::string name = std::filesystem::path(path).filename();
    if (status.ok() && (name.ends_with(".log") || name.starts_with("MANIFEST-")))
      *file = std::make_unique<GuardedLog>(std::move(*file));
    return status;
  }

  IOStatus DeleteFile(const std::string& path, const rocksdb::IOOptions& options,
                      rocksdb::IODebugContext* debug) override {
    return keeps_tables && path.ends_with(".sst") ? IOStatus::OK() : target()->DeleteFile(path, options, debug);
  }
};

}  // namespace

KeepTables::KeepTables() { keeps_tables = true; }

KeepTables::~KeepTables() { keeps_tables = false; }

std::shared_ptr<rocksdb::FileSystem> guard_logs(const std::shared_ptr<rocksdb::FileSystem>& files) {
  return std::make_shared<GuardedFiles>(files);
}

}  // namespace featcache::rocks
