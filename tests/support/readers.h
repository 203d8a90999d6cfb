#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "base/process.h"
#include "support/file_faults.h"
#include "table/stored_features.h"

namespace featcache::test {

/// A test's hand on a DiskFeature's reads: it can hold them back, and change their results.
class DiskControl {
 public:
  /// Gets a read and its true result, and returns the result to report. It runs on the disk's thread.
  using Fault = std::function<int64_t(const ReadOp&, int64_t)>;

  /// The feature gets a Disk of its own. Only one feature per control, which must be dropped first.
  std::shared_ptr<Feature> open(const std::filesystem::path& path, const DiskOptions& options = {});
  /// That Disk, for a DiskFinder.
  std::shared_ptr<Disk> disk_for(const File& file, bool uring);

  /// New reads are accepted, but do not start until `release`.
  void hold() { holding_ = true; }
  void release();
  [[nodiscard]] int64_t held() const { return held_; }

  void inject(Fault fault);
  void fail_with(int error_number);
  void heal() { inject({}); }

  /// The same for its update folder.
  FileFaults& database() { return database_; }

 private:
  class ControlledReader;

  std::atomic<bool> holding_ = false;
  std::atomic<int64_t> held_ = 0;
  std::mutex mutex_;
  Fault fault_;
  FileFaults database_;
  Reader* reader_ = nullptr;
  /// The feature's packs share it.
  std::weak_ptr<Disk> disk_;
  ProcessMark mark_;
};

}  // namespace featcache::test
