// The one interface of every tier. The factories are in tiers.h.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "featcache/array.h"
#include "featcache/future.h"
#include "featcache/lease.h"

namespace featcache {

/// Counts since the tier was made.
struct TierStats {
  /// "gpu_cache", "host_cache", "shared_cache", "memory", "disk" or "kv".
  std::string name;
  Placement placement;
  /// Requested ids that the tier served itself, and those that it had to ask its fallback for.
  int64_t hits = 0;
  int64_t misses = 0;
  /// The rows that the tier can hold, and the bytes that it takes for them, a cache's metadata included. Both are 0 for
  /// a KvFeature.
  int64_t capacity_rows = 0;
  int64_t capacity_bytes = 0;

  /// A cache only: how many ids of announced batches it can take into account at once.
  int64_t lookahead_ids = 0;
  /// A HostCache only: rows that its scans have read. Those for an announced batch count as misses when it asks for
  /// them.
  int64_t swept_rows = 0;

  /// A DiskFeature only: the distinct rows in its update folder. See docs/updates.md for when to compact.
  int64_t updated_rows = 0;
  /// A DiskFeature or KvFeature: the keys that it has looked up in RocksDB.
  int64_t key_lookups = 0;

  /// The disk only: reads issued and the bytes that they returned, padding and merged gaps included.
  int64_t disk_reads = 0;
  int64_t disk_bytes = 0;
  /// The disk only: rows at most this far apart share a read.
  int64_t merge_gap_bytes = 0;
  /// The disk only: "io_uring" or "pread", whether O_DIRECT is in use, and why a faster way is not.
  std::string io_backend;
  bool direct_io = false;
  std::string io_fallback_reason;

  /// A cache only: the memory that it holds now, where it lies. Besides what it uses of `capacity_bytes`, that is a
  /// HostCache's `spare_bytes`: rows that it adds while announced batches are in flight, and gives back after them.
  int64_t held_bytes = 0;
  int64_t spare_bytes = 0;
  /// Errors that cost speed and changed no result, such as a failed announcement or scan, and the last one's message.
  int64_t hint_errors = 0;
  std::string last_hint_error = {};
};

/// The memory that featcache holds in this process, for all tables together. Arrays that it borrows are not counted.
struct MemoryStats {
  /// The rows and metadata of caches, and their spare rows.
  int64_t cache_bytes = 0;
  int64_t spare_bytes = 0;
  /// Buffers for reads from the disk, and updates that RocksDB has logged but not yet sorted into its files.
  int64_t staging_bytes = 0;
  /// Arrays in use: the batches in flight, and all results and graphs that are still held.
  int64_t array_bytes = 0;
  /// Freed arrays that are kept for reuse, until `release_idle_memory`.
  int64_t idle_bytes = 0;
};

struct Stats {
  /// The feature that was asked, then each fallback in turn.
  std::vector<TierStats> tiers;
  /// The rest is the whole process's. The devices are counted together.
  MemoryStats host_memory = {};
  MemoryStats device_memory = {};
  /// Errors on the library's threads, or in its destructors, that no call could report. They come from a lack of
  /// memory.
  int64_t background_errors = 0;
};

/// Stands for a batch to come. Keep it until that batch's read has been called. Dropping its last copy before then
/// withdraws the hint.
class Announcement {
 public:
  /// No batch.
  Announcement() = default;

 private:
  friend class OpenAnnouncements;
  explicit Announcement(std::shared_ptr<void> batch) : batch_(std::move(batch)) {}

  std::shared_ptr<void> batch_;
};

/// A table of fixed-size rows. Any thread may call any method.
///
/// Ids are int32 or int64, in one dimension with any stride, and may repeat or be empty. They lie on the host or, ready
/// in the order of `stream`, on a device; a feature on a device accepts no other device. Results lie on the feature's
/// device if it has one, otherwise on the host. An id out of range is an IndexError.
///
/// A feature, its fallbacks and all other caches over those serve one table. Updates to it apply in the order of their
/// calls, and a read sees every update whose call returned before it began, through whichever of them it was made.
class Feature {
 public:
  /// The `num_rows` of a KvFeature, and of the caches over one.
  static constexpr int64_t kNoRowCount = -1;

  Feature(const Feature&) = delete;
  Feature& operator=(const Feature&) = delete;
  virtual ~Feature() = default;

  /// The rows of `ids`, in that order. Blocks until they are complete.
  [[nodiscard]] virtual Array read(const ArrayView& ids, Stream stream = {}) = 0;
  /// The whole table. Unless every cache has room for all of it, none of them admits these rows.
  [[nodiscard]] virtual Array read() = 0;
  /// `read` into the caller's array, whose rows must each be packed. After an I/O error its contents are unspecified.
  virtual void read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream = {}) = 0;
  /// Returns before the I/O is done. Leave the ids unchanged until the future is ready. If they were announced, pass
  /// their announcement: without it the caches guess which one the read belongs to.
  virtual Future<Array> read_async(Array ids, Stream stream = {}, const Announcement& announcement = {}) = 0;

  /// The addresses of the rows, with no copy of those that are cached. Blocks until they are complete.
  [[nodiscard]] virtual RowLease acquire(const ArrayView& ids, Stream stream = {}) = 0;
  virtual Future<RowLease> acquire_async(Array ids, Stream stream = {}, const Announcement& announcement = {}) = 0;

  /// Says that a read or a lease of exactly these ids will follow, after those announced earlier. The caches then keep
  /// the rows that are needed soonest, and a HostCache may scan for them. It changes no result. The ids are copied; for
  /// those on a device the call waits.
  [[nodiscard]] virtual Announcement announce(const ArrayView& ids, Stream stream = {}) = 0;
  /// Fills each cache with as many of these rows as it holds, the first being the most wanted. It blocks, and counts as
  /// misses. A shared cache whose rows are chosen already keeps those.
  virtual void warm_up(const ArrayView& ids, Stream stream = {}) = 0;
  /// The ids in the largest cache, as int64 on the host, the most used first. Save them for the next run's `warm_up`.
  /// Those of a shared cache ascend.
  [[nodiscard]] virtual Array cached_ids() = 0;

  /// Row ids[i] becomes values[i]; among repeated ids the last wins. It is all or nothing, and leased rows do not
  /// change. The values have the table's dtype and row shape and any strides, and may lie wherever ids may. Blocks
  /// until the update would survive a crash of the process.
  virtual void update(const ArrayView& ids, const ArrayView& values, Stream stream = {}) = 0;
  /// Replaces the whole table with values of its shape. A MemoryFeature writes them into its array.
  virtual void update(const ArrayView& values, Stream stream = {}) = 0;
  /// Returns before the update is written, unless earlier ones with 256 MiB of values are still waiting. Leave the
  /// inputs unchanged until the future is ready. Dropping the future does not cancel the update.
  virtual Future<void> update_async(Array ids, Array values, Stream stream = {}) = 0;
  /// Blocks until all updates so far would survive a power cut. Then throws the error of the first that failed, if its
  /// future has not thrown it; the number of later failures goes to standard error.
  virtual void flush() = 0;
  /// Flushes, and frees the table's folder for others even if that throws. Every tier of the table then refuses reads
  /// and updates; leases stay valid. Dropping the last tier does the same, as does a normal exit, but neither can
  /// report an error. Only if rows that write-back has kept cannot be stored, it throws and leaves the table open.
  virtual void close() = 0;

  [[nodiscard]] virtual int64_t num_rows() const = 0;
  [[nodiscard]] virtual const Shape& row_shape() const = 0;
  [[nodiscard]] virtual DType dtype() const = 0;
  /// How the rows are stored. A quantised table's are read and updated as float32.
  [[nodiscard]] virtual Codec codec() const = 0;
  [[nodiscard]] virtual Placement placement() const = 0;
  [[nodiscard]] virtual Stats stats() const = 0;

 private:
  friend class Tier;
  Feature() = default;
};

}  // namespace featcache
