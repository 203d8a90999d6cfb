// The factories of the tiers. Stack them by passing one as the next one's fallback.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "featcache/feature.h"

namespace featcache {

/// A cache's budget, which covers rows and metadata. Any budget works with any batch, zero included.
class Capacity {
 public:
  template <std::integral Bytes>
  Capacity(Bytes bytes) : Capacity(std::to_string(bytes)) {}
  /// Bytes with an optional unit ("8GiB", "1.5GB", "512M"; a lone letter is binary), or "10%" of the table's bytes.
  Capacity(std::string_view text);
  Capacity(const char* text) : Capacity(std::string_view(text)) {}
  Capacity(const std::string& text) : Capacity(std::string_view(text)) {}

  /// A share of a table without a size, whose `table_bytes` are negative, is a ValueError.
  [[nodiscard]] int64_t bytes(int64_t table_bytes) const;

 private:
  double amount_ = 0;
  bool percent_ = false;
};

enum class Policy {
  /// A missed row replaces a cached one only if it is asked for more often. Old counts fade. While the hot
  /// rows change so quickly that recency does clearly better, and nothing is announced, it acts as kLru.
  kLfu,
  /// A missed row replaces the one that was used longest ago.
  kLru,
};

enum class IoBackend {
  /// io_uring where the system allows it, otherwise pread.
  kAuto,
  kIoUring,
  kPread,
};

struct DiskOptions {
  IoBackend io_backend = IoBackend::kAuto;
  /// Bypass the page cache, where the file system allows it.
  bool direct_io = true;
  /// Rows at most this far apart are fetched by one read. By default it is derived from a short measurement.
  std::optional<int64_t> merge_gap_bytes = std::nullopt;
  /// The folder that keeps updated rows, which is created if it is missing or empty. Without one the table is
  /// read-only.
  std::filesystem::path updates = {};
  /// Serve the folder's updates, but accept none. A folder has one writer or any number of such readers.
  bool read_only = false;

  /// For safetensors: the tensor's name, which may be left out if there is only one. A * in it stands for a number, and
  /// chooses the tensors that are so numbered, in turn.
  std::string key = {};
  /// With these two the files are raw: packed little-endian rows, from byte `offset` to the end.
  std::optional<DType> dtype = std::nullopt;
  std::optional<Shape> row_shape = std::nullopt;
  int64_t offset = 0;
};

enum class MissingKeys {
  /// Reading a key that was never written is an IndexError.
  kError,
  /// It gives a row of zeros.
  kZeros,
  /// It gives random floats that depend only on the key and on `KvOptions::seed`, so that new keys can be trained.
  kRandom,
};

struct KvOptions {
  /// Needed to create a table. For one that exists they are optional, and checked.
  std::optional<Shape> row_shape = std::nullopt;
  std::optional<DType> dtype = std::nullopt;
  MissingKeys missing = MissingKeys::kError;
  /// Accept no updates. A folder has one writer or any number of such readers.
  bool read_only = false;
  /// For kRandom, whose elements are uniform in [-scale, scale]. By default the scale is one over the root of their
  /// number. Like `missing`, neither is stored in the folder.
  uint64_t seed = 0;
  std::optional<double> scale = std::nullopt;
};

struct HostCacheOptions {
  Policy policy = Policy::kLfu;
  /// Use pinned memory if there is a GPU, which starts CUDA on the current device. Turn it off to train on the CPU.
  bool pinned = true;
  /// Set about a tenth of the capacity aside for announcements, which are otherwise ignored. It has no effect if the
  /// whole table fits, or a row has less than 64 bytes.
  bool lookahead = true;
  /// Scan the file, where the disk gains by that: for the misses of many announced batches at once, or to fill a cache
  /// that has room for most of the table. See docs/lookahead.md.
  bool sweeps = true;
  /// Keep updated rows in memory, and store them only at `flush`: a crash then takes the table and its optimiser's
  /// state back to the last flush. The fallback must be the DiskFeature or KvFeature itself. See docs/embeddings.md.
  bool write_back = false;
  /// The processes of this user and machine that give the same name hold one copy of the cache between them. It is for
  /// a DiskFeature that takes no updates. It is filled once, with the rows of the first `warm_up` or else with those
  /// that have been read most, and then never changes. With `lookahead`, each process takes up to a 32nd of the
  /// capacity besides, for its planned reads. See docs/distributed.md.
  std::string shared = {};
};

struct GpuCacheOptions {
  int device = 0;
  Policy policy = Policy::kLfu;
  /// As for a HostCache, but about 6%.
  bool lookahead = true;
  /// Let a SparseOptimizer change the cached rows on the device. The table gets them when they are evicted, when it is
  /// read or updated, and at `flush`. The fallback must be a MemoryFeature in pinned memory, with no other cache.
  bool write_back = false;
};

/// The rows of an array in pageable, pinned or device memory, with no copy. Each row must be packed,
/// and a table that is pinned at both ends must be pinned throughout.
///
/// Updates are written into the array, unless it was borrowed read-only. Caches do not see writes that bypass `update`,
/// nor those through another MemoryFeature of the same array.
struct MemoryFeature {
  MemoryFeature() = delete;
  static std::shared_ptr<Feature> create(Array table);
};

/// The rows of files, which are used as they lie and never written. A file is a little-endian, C-ordered .npy, one from
/// `quantize`, a safetensors file or the .json index of its shards, or raw. See docs/files.md.
struct DiskFeature {
  DiskFeature() = delete;
  static std::shared_ptr<Feature> open(const std::filesystem::path& file, const DiskOptions& options = {});
  /// The rows of each file in turn. Files on different disks are read side by side.
  static std::shared_ptr<Feature> open(const std::vector<std::filesystem::path>& files,
                                       const DiskOptions& options = {});
  static std::shared_ptr<Feature> open(std::initializer_list<std::filesystem::path> files,
                                       const DiskOptions& options = {}) {
    return open(std::vector(files), options);
  }
};

/// Rows under sparse keys, in a folder that is created if it is missing or empty. Keys are int32, int64 or uint64, and
/// every value is valid: a signed key is the unsigned one with the same 64 bits. `update` inserts. There is no row
/// count, so no `read()` of all, and no share as a cache's capacity.
struct KvFeature {
  KvFeature() = delete;
  static std::shared_ptr<Feature> open(const std::filesystem::path& folder, const KvOptions& options = {});

  // These take a KvFeature or a cache over one, and flush it first. A key that was only read is not in the table.

  /// It reads the whole table.
  [[nodiscard]] static int64_t num_keys(Feature& table);
  /// Up to `limit` keys from `first` on, ascending as unsigned numbers, as int64 on the host.
  [[nodiscard]] static Array list_keys(Feature& table, uint64_t first = 0, int64_t limit = INT64_MAX);
  /// Removes the keys and their optimiser state, all or nothing, and empties the table's caches. Keys that are not
  /// there are skipped.
  static void erase(Feature& table, const ArrayView& keys, Stream stream = {});
  /// Writes the keys as `list_keys` gives them, and their rows, to two .npy files. Each appears whole or not at all.
  static void export_rows(Feature& table, const std::filesystem::path& keys_file,
                          const std::filesystem::path& rows_file);
};

/// A cache in pinned memory, or in ordinary memory without a GPU. A fallback on a device is a PlacementError.
struct HostCache {
  HostCache() = delete;
  static std::shared_ptr<Feature> create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                         const HostCacheOptions& options = {});
};

/// A cache in one device's memory. A fallback on a device is a PlacementError.
///
/// A read with ids on the device waits for all that its stream has queued, but holds up no other read. Over pinned
/// memory, reads that pass it in this way are not cached, so a prefetcher does best to make its ids on a stream of its
/// own, as a Loader does.
struct GpuCache {
  GpuCache() = delete;
  static std::shared_ptr<Feature> create(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                         const GpuCacheOptions& options = {});
};

}  // namespace featcache
