#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "featcache/feature_store.h"
#include "featcache/sample.h"

namespace featcache {

/// Stays valid as long as it is held. Rows lie where their feature puts its results. The rest lies on the features'
/// device if any has one and otherwise on the host, or without features where the graph is sampled.
struct Batch : Sample {
  /// From a loader of one feature: the rows of `input_nodes`, unless the loader gathers.
  RowLease lease;
  /// The same rows, if the loader gathers.
  Array features;
  /// If the loader has labels: those of `seeds`, or of the seed edges.
  Array labels;
  /// From a loader over a FeatureStore, by name: the rows of `input_nodes`, and for each block the rows of its edges.
  std::map<std::string, FeatureRows> node_features;
  std::vector<std::map<std::string, FeatureRows>> edge_features;
};

/// No folder, one, or a list of them.
struct PackFolders {
  PackFolders() = default;
  template <std::convertible_to<std::filesystem::path> Path>
  PackFolders(const Path& folder) : paths{std::filesystem::path(folder)} {}
  PackFolders(std::initializer_list<std::filesystem::path> folders) : paths(folders) {}
  PackFolders(std::vector<std::filesystem::path> folders) : paths(std::move(folders)) {}

  std::vector<std::filesystem::path> paths;
};

struct LoaderOptions {
  /// As for `sample`.
  std::vector<int64_t> fanouts;
  int64_t batch_size = 1024;
  /// One row per node of the graph or, if the seeds are edges, per seed.
  std::optional<Array> labels = std::nullopt;
  /// Deliver a packed copy of the rows in place of a lease.
  bool gather = false;
  bool shuffle = true;
  /// Leave out a last batch that is smaller than `batch_size`, on this rank or another.
  bool drop_last = false;
  /// End each epoch after this many batches.
  std::optional<int64_t> max_batches = std::nullopt;
  /// Batches that are sampled and read ahead of the consumer. Memory stays under the rows of one batch more than
  /// this, plus 100 MB: if batches are so large that their bookkeeping would exceed that, fewer are read ahead.
  int64_t batches_in_flight = 4;
  /// With the epoch's number, it decides the order of the seeds and every sample.
  uint64_t seed = 0;
  /// As for `sample`. Batches are numbered on from one epoch to the next.
  Sampling sampling = {};
  /// At most this many batches are sampled further ahead, and announced to the caches. By default it is as many as
  /// those have room for.
  std::optional<int64_t> lookahead = std::nullopt;
  /// For data-parallel training. Loaders that differ only in their rank share out each epoch's seeds, and have the same
  /// number of batches. A seed is repeated only where a rank's batch would otherwise be empty.
  int64_t rank = 0;
  int64_t world_size = 1;
  /// For a loader over a FeatureStore: the names of the features to read, among those without a type. If neither is
  /// set, all of those are read. Edge features turn on `sampling.edge_ids`.
  std::optional<std::vector<std::string>> node_features = std::nullopt;
  std::optional<std::vector<std::string>> edge_features = std::nullopt;
  /// Keep the batches' rows in this folder, laid out so that an epoch reads them in sequence. Several folders, on
  /// different disks, are read side by side. The loader packs them when it is made, unless they match already.
  ///
  /// Samples then repeat: epoch e has the batches of epoch e % `distinct_epochs`, with `shuffle` in another order. The
  /// caches hold the rows that most batches want for as long as the loader lives. See docs/packed.md.
  PackFolders packed = {};
  int64_t distinct_epochs = 1;
};

/// Since the loader was made. The first two times are spent in the background.
struct LoaderStats {
  double sample_seconds = 0;
  /// Announcements, cache look-ups and the planning of reads.
  double request_seconds = 0;
  /// The time that the consumer waited for batches.
  double wait_seconds = 0;
  /// Rows that were read a second time, as they were updated between a batch's prefetching and its taking.
  int64_t refreshed_rows = 0;
};

namespace detail {
template <class Batches, class Taken>
class BatchIterator {
 public:
  explicit BatchIterator(Batches& loader) : loader_(&loader), batch_(loader.next()) {}
  Taken& operator*() { return *batch_; }  // NOLINT(bugprone-unchecked-optional-access): as for any end iterator.
  BatchIterator& operator++() {
    batch_.reset();  // Frees its memory before another batch is started.
    batch_ = loader_->next();
    return *this;
  }
  bool operator==(std::default_sentinel_t) const { return !batch_; }

 private:
  Batches* loader_;
  std::optional<Taken> batch_;
};
}  // namespace detail

/// Samples and reads batches in the background while the caller consumes earlier ones. The seeds are nodes or edges, as
/// for `sample`. Sampling runs where the graph lies, but for one in pinned memory where the rows are delivered. Any
/// thread may call any method, and a loader may be dropped in the middle of an epoch.
///
///     for (const Batch& batch : loader) ...   // one epoch, with new samples each time unless they are packed
class Loader {
 public:
  Loader(Graph graph, const std::shared_ptr<Feature>& features, const ArrayView& seeds, const LoaderOptions& options,
         Stream stream = {});
  Loader(Graph graph, const FeatureStore& features, const ArrayView& seeds, const LoaderOptions& options,
         Stream stream = {});
  /// Only samples.
  Loader(Graph graph, const ArrayView& seeds, const LoaderOptions& options, Stream stream = {});
  Loader(Loader&&) noexcept = default;
  Loader& operator=(Loader&&) noexcept = default;

  /// Starts the next epoch, and abandons what is left of the current one.
  void start_epoch();
  /// Makes the next epoch that starts this one, from this batch on; both count from 0. Its batches, and those of the
  /// epochs after it, are the ones that a loader which had come so far would give. Abandons the current epoch.
  void resume(int64_t epoch, int64_t batch = 0);
  /// The same for a run that had this `seed`, which takes the place of the loader's own. Packed epochs have only one.
  void resume(int64_t epoch, int64_t batch, uint64_t seed);
  /// The epoch's next batch, ready in the order of `stream`, or nothing at its end. Starts an epoch if there is
  /// no current one. A batch that failed throws here, and the following call goes on with the batch after it.
  ///
  /// The batch shows every update issued before this call: those of its rows that were updated after it was prefetched
  /// are read again.
  std::optional<Batch> next(Stream stream = {});

  /// Batches per epoch.
  [[nodiscard]] int64_t num_batches() const;
  [[nodiscard]] LoaderStats stats() const;

  using Iterator = detail::BatchIterator<Loader, Batch>;
  /// Starts the next epoch, on the default stream.
  Iterator begin() {
    start_epoch();
    return Iterator(*this);
  }
  static std::default_sentinel_t end() { return {}; }

 private:
  class Epochs;
  std::shared_ptr<Epochs> epochs_;
};

}  // namespace featcache
