#include "support/readers.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/process.h"

namespace featcache::test {

class DiskControl::ControlledReader final : public Reader {
 public:
  ControlledReader(DiskControl& control, std::unique_ptr<Reader> inner) : control_(control), inner_(std::move(inner)) {
    const std::lock_guard lock(control_.mutex_);
    control_.reader_ = this;
  }
  ControlledReader(const ControlledReader&) = delete;
  ControlledReader& operator=(const ControlledReader&) = delete;
  ~ControlledReader() override {
    const std::lock_guard lock(control_.mutex_);
    control_.reader_ = nullptr;
  }

  void push(const ReadOp& read) override {
    reads_.insert_or_assign(read.tag, read);
    held_.push_back(read);
  }

  void wait(std::vector<ReadResult>& results) override {
    if (!control_.holding_) {
      for (const ReadOp& read : std::exchange(held_, {})) inner_->push(read);
    }
    control_.held_ = std::ssize(held_);
    inner_->wait(results);
    const std::lock_guard lock(control_.mutex_);
    if (!control_.fault_) return;
    for (ReadResult& result : results) {
      const ReadOp& read = reads_.at(result.tag);
      result.result = control_.fault_(read, result.result);
      // What was not reported must not be relied on.
      const int64_t valid = std::max<int64_t>(result.result, 0);
      std::memset(read.buffer + valid, 0xee, read.bytes - valid);
    }
  }

  void wake() override { inner_->wake(); }

 private:
  DiskControl& control_;
  std::unique_ptr<Reader> inner_;
  std::map<uint64_t, ReadOp> reads_;
  std::vector<ReadOp> held_;
};

std::shared_ptr<Disk> DiskControl::disk_for(const File& file, bool uring) {
  if (std::shared_ptr<Disk> disk = disk_.lock(); disk && !mark_.inherited()) return disk;
  if (uring) require_working_uring(file.descriptor());
  const auto make_reader = [this, uring] {
    return std::make_unique<ControlledReader>(*this, uring ? make_uring_reader() : make_pread_reader());
  };
  std::shared_ptr<Disk> disk = make_process_bound<Disk>(make_reader, /*most_queues=*/1);
  disk_ = disk;
  return disk;
}

std::shared_ptr<Feature> DiskControl::open(const std::filesystem::path& path, const DiskOptions& options) {
  return open_disk_feature(path, options, std::bind_front(&DiskControl::disk_for, this), database_.files());
}

void DiskControl::release() {
  holding_ = false;
  const std::lock_guard lock(mutex_);
  if (reader_ != nullptr) reader_->wake();
}

void DiskControl::inject(Fault fault) {
  const std::lock_guard lock(mutex_);
  fault_ = std::move(fault);
}

void DiskControl::fail_with(int error_number) {
  inject([error_number](const ReadOp&, int64_t) { return -error_number; });
}

}  // namespace featcache::test
