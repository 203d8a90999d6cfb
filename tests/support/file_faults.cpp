#include "support/file_faults.h"

#include <rocksdb/file_system.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>

namespace featcache::test {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;

class FaultyWriter final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  FaultyWriter(std::unique_ptr<FSWritableFile> file, FileFaults& faults, bool is_log)
      : FSWritableFileOwnerWrapper(std::move(file)), faults_(faults), is_log_(is_log) {}

  IOStatus Append(const Slice& data, const IOOptions& options, IODebugContext* debug) override {
    if (is_log_ && faults_.hold_writes) {
      ++faults_.held_writes;
      while (faults_.hold_writes) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    const auto wanted = static_cast<int64_t>(data.size());
    const int64_t fitting = std::clamp<int64_t>(faults_.free_bytes, 0, wanted);
    faults_.free_bytes -= fitting;
    if (is_log_) faults_.unsynced_log_bytes += fitting;
    IOStatus status = target()->Append({data.data(), static_cast<size_t>(fitting)}, options, debug);
    if (fitting < wanted) return IOStatus::NoSpace("injected");
    return is_log_ && faults_.misreport_writes ? IOStatus::IOError("injected") : status;
  }

  IOStatus Append(const Slice& data, const IOOptions& options, const rocksdb::DataVerificationInfo& /*info*/,
                  IODebugContext* debug) override {
    return Append(data, options, debug);
  }

  IOStatus Sync(const IOOptions& options, IODebugContext* debug) override {
    if (faults_.syncs_before_a_failure-- == 0 || faults_.fail_syncs) {
      ++faults_.failed_syncs;
      return IOStatus::IOError("injected");
    }
    if (is_log_) faults_.unsynced_log_bytes = 0;
    return target()->Sync(options, debug);
  }

 private:
  FileFaults& faults_;
  bool is_log_;
};

class FaultyReader final : public rocksdb::FSRandomAccessFileOwnerWrapper {
 public:
  FaultyReader(std::unique_ptr<FSRandomAccessFile> file, FileFaults& faults)
      : FSRandomAccessFileOwnerWrapper(std::move(file)), faults_(faults) {}

  IOStatus Read(uint64_t offset, size_t bytes, const IOOptions& options, Slice* result, char* scratch,
                IODebugContext* debug) const override {
    return faults_.fail_reads ? IOStatus::IOError("injected")
                              : target()->Read(offset, bytes, options, result, scratch, debug);
  }

  /// The base class's calls `Read` for each.
  IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, const IOOptions& options,
                     IODebugContext* debug) override {
    return FSRandomAccessFile::MultiRead(requests, count, options, debug);  // NOLINT(bugprone-parent-virtual-call)
  }

 private:
  FileFaults& faults_;
};

class FaultyFiles final : public rocksdb::FileSystemWrapper {
 public:
  explicit FaultyFiles(FileFaults& faults) : FileSystemWrapper(FileSystem::Default()), faults_(faults) {}

  [[nodiscard]] const char* Name() const override { return "FaultyFiles"; }

  IOStatus NewWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file, IODebugContext* debug) override {
    IOStatus status = target()->NewWritableFile(name, options, file, debug);
    if (status.ok()) *file = std::make_unique<FaultyWriter>(std::move(*file), faults_, name.ends_with(".log"));
    return status;
  }

  IOStatus ReopenWritableFile(const std::string& name, const rocksdb::FileOptions& options,
                              std::unique_ptr<rocksdb::FSWritableFile>* file, IODebugContext* debug) override {
    IOStatus status = target()->ReopenWritableFile(name, options, file, debug);
    if (status.ok()) *file = std::make_unique<FaultyWriter>(std::move(*file), faults_, name.ends_with(".log"));
    return status;
  }

  IOStatus NewRandomAccessFile(const std::string& name, const rocksdb::FileOptions& options,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* file, IODebugContext* debug) override {
    IOStatus status = target()->NewRandomAccessFile(name, options, file, debug);
    if (status.ok()) *file = std::make_unique<FaultyReader>(std::move(*file), faults_);
    return status;
  }

 private:
  FileFaults& faults_;
};

uint64_t exchange_file_size_limit(uint64_t bytes) {
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const uint64_t before = std::exchange(limit.rlim_cur, bytes);
  setrlimit(RLIMIT_FSIZE, &limit);
  return before;
}

}  // namespace

FileSizeLimit::FileSizeLimit(uint64_t bytes) : before_(exchange_file_size_limit(bytes)) {}

FileSizeLimit::~FileSizeLimit() { exchange_file_size_limit(before_); }

std::shared_ptr<rocksdb::FileSystem> FileFaults::files() { return std::make_shared<FaultyFiles>(*this); }

}  // namespace featcache::test
