// Where a table's rows finally lie. A source knows nothing of caches, futures or the order of updates.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/completion.h"
#include "featcache/feature.h"
#include "io/priority.h"
#include "runtime/row_format.h"
#include "storage/update.h"

namespace featcache {

/// The rows of a table.
struct Schema {
  /// May be Feature::kNoRowCount.
  int64_t num_rows = 0;
  RowFormat format;
  /// Why the table accepts no updates. Empty if it does.
  std::string read_only_reason = {};

  [[nodiscard]] bool updatable() const { return read_only_reason.empty(); }
  /// Both are as stored.
  [[nodiscard]] int64_t row_bytes() const { return format.row_bytes(); }
  /// Negative if there is no row count.
  [[nodiscard]] int64_t bytes() const { return num_rows < 0 ? -1 : num_rows * row_bytes(); }
};

inline constexpr const char* kOpenedReadOnly = "it was opened read-only";

struct SourceInfo {
  Schema schema;
  Placement placement;
  /// Absolute, and empty if there are none: the files of the original rows, and the folder that updates go to.
  std::vector<std::filesystem::path> files = {};
  std::filesystem::path folder = {};
  /// What messages call a source that a forked child can neither use nor destroy. Null if a child can do both.
  const char* bound_to_process = nullptr;
};

class RowSource : public UpdateTarget {
 public:
  RowSource(const RowSource&) = delete;
  RowSource& operator=(const RowSource&) = delete;
  virtual ~RowSource() = default;

  [[nodiscard]] const SourceInfo& info() const { return info_; }
  [[nodiscard]] virtual TierStats stats() const = 0;
  /// Throws if a file that holds the rows has been written since it was opened. It costs a system call for each.
  virtual void require_intact() const {}

 protected:
  explicit RowSource(SourceInfo info) : info_(std::move(info)) {}

 private:
  SourceInfo info_;
};

/// A whole table in pinned memory, which kernels can read in place.
class PinnedRows {
 public:
  /// By the addresses of the current device. Its base is null if that device cannot read them.
  [[nodiscard]] virtual RowMap device_rows() const = 0;
  /// Calls `queue`, which queues work that reads the rows and returns its end. Updates wait for that work.
  virtual void read_in_place(const std::function<cuda::Event()>& queue) = 0;
  /// For a device that keeps newer rows than the table has, or writes it. The host calls `write_back` before it uses or
  /// flushes the table, and that returns once the table is up to date. Null ends that.
  virtual void set_write_back(std::function<void()> write_back) = 0;
  /// As `read_in_place`, for work that makes the table out of date. The host does not use the table during the call.
  virtual void change_in_place(const std::function<cuda::Event()>& queue) = 0;

 protected:
  ~PinnedRows() = default;
};

/// A whole table in the host's memory, which the CPU can use in place. The lock keeps out writers, or everybody else.
class ArrayRows {
 public:
  [[nodiscard]] virtual const Array& array() const = 0;
  [[nodiscard]] virtual std::shared_lock<std::shared_mutex> lock_to_read(int64_t rows) = 0;
  [[nodiscard]] virtual std::unique_lock<std::shared_mutex> lock_to_write() = 0;

 protected:
  ~ArrayRows() = default;
};

class RowFile;

/// A source whose rows the host reads. Any threads may read, beside one that writes.
class HostSource : public RowSource {
 public:
  /// Row ids[i] goes to out[i]. The ids are packed int64 on the host, and in range. It either throws, or calls `done`
  /// exactly once, perhaps before it returns. The map is used until then, so `done` should own what it refers to. A
  /// source that is destroyed may drop `done` uncalled.
  virtual void read(const Array& ids, const RowMap& out, Priority priority, Completion done) = 0;
  /// `read` that blocks, and may therefore use the caller's thread.
  virtual void read_now(const Array& ids, const RowMap& out) {
    await([&](Completion done) { read(ids, out, Priority::kNow, std::move(done)); });
  }

  /// Rows at most this far apart share a read. With 0, nothing is gained by reading many batches at once.
  [[nodiscard]] virtual int64_t merge_gap_bytes() const { return 0; }
  /// A scan keeps every disk under the source busy if it reads in this many evenly spaced places at once.
  [[nodiscard]] virtual int64_t scan_lanes() const { return 1; }
  /// Whether a cache should read the row again, and not wait for another batch that is reading it. That batch may take
  /// far longer than the row does, or fail for a key that is missing.
  [[nodiscard]] virtual bool is_best_read_alone(int64_t /*id*/) const { return false; }
  /// The files under the source, with the rows as they were before any update. Null if there are none.
  [[nodiscard]] virtual RowFile* original_file() { return nullptr; }
  /// Whether any row differs from that file's, and whether this one does.
  [[nodiscard]] virtual bool has_updated_rows() const { return false; }
  [[nodiscard]] virtual bool is_updated(int64_t /*id*/) const { return false; }
  /// Each is null for any other table.
  [[nodiscard]] virtual ArrayRows* array_rows() { return nullptr; }
  [[nodiscard]] virtual PinnedRows* pinned_rows() { return nullptr; }

 protected:
  using RowSource::RowSource;
};

}  // namespace featcache
