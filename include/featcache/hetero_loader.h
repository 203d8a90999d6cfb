#pragma once

#include "featcache/hetero_sample.h"
#include "featcache/loader.h"

namespace featcache {

/// As Batch, by type.
struct HeteroBatch : HeteroSample {
  /// For each type of seeds that the loader was given, by its name or `EdgeType::name`: the positions among those of
  /// this batch's seeds, as int64. They index whatever you keep for each seed, such as labels. A disjoint batch numbers
  /// its subgraphs in this order, going on from one of the loader's TypedSeeds to the next.
  std::map<std::string, Array> seed_numbers;
  /// The rows of the `input_nodes` of each feature's type, and for each layer those of its blocks' edges.
  std::map<FeatureKey, FeatureRows> node_features;
  std::vector<std::map<FeatureKey, FeatureRows>> edge_features;
};

/// A Loader over a HeteroGraph. A batch has `batch_size` seeds in all, of whichever types the shuffle gives it.
///
/// It reads the store's features whose type the graph has: all, or those with the names in `node_features` and
/// `edge_features`. A row that several subgraphs of a batch share is read once. The options' `labels` must not be set:
/// put labels of nodes into the store, and index those of seeds by `seed_numbers`.
class HeteroLoader {
 public:
  HeteroLoader(HeteroGraph graph, const FeatureStore& features, const std::vector<TypedSeeds>& seeds,
               const LoaderOptions& options, const TypedSampling& typed = {}, Stream stream = {});
  HeteroLoader(HeteroLoader&&) noexcept = default;
  HeteroLoader& operator=(HeteroLoader&&) noexcept = default;

  /// All are as Loader's.
  void start_epoch();
  void resume(int64_t epoch, int64_t batch = 0);
  void resume(int64_t epoch, int64_t batch, uint64_t seed);
  std::optional<HeteroBatch> next(Stream stream = {});
  [[nodiscard]] int64_t num_batches() const;
  [[nodiscard]] LoaderStats stats() const;

  using Iterator = detail::BatchIterator<HeteroLoader, HeteroBatch>;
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
