// A Loader's batches: their samples and their labels.
#pragma once

#include "featcache/loader.h"
#include "loader/batch_delivery.h"
#include "loader/batch_features.h"

namespace featcache {

/// What `EpochRunner` needs, for a plain graph.
class BatchSampler {
 public:
  using Result = Batch;

  /// Throws unless the parts fit each other. Those on a device must be ready in the order of `stream`.
  BatchSampler(BatchFeatures features, Graph graph, const ArrayView& seeds, const LoaderOptions& options,
               Stream stream);

  /// What batches are made of, as int64 on the host: the seed nodes, or the seeds' numbers. They index the labels.
  [[nodiscard]] const Array& items() const { return items_; }
  [[nodiscard]] const std::vector<FeatureRequest>& requests() const { return features_.requests(); }
  [[nodiscard]] const BatchDelivery& delivery() const { return delivery_; }

  /// The batch is sampled once a pipeline asks for its ids, and must not outlive this object.
  std::shared_ptr<SourceBatch> batch_of(Array items, uint64_t batch_number, uint64_t seed);
  /// For a batch from `batch_of` that the pipeline has started, with the destination's device current if it has one.
  /// The result is ready in the order of `stream`.
  Batch take(SourceBatch& started, std::deque<Prefetch>& reads, Stream stream) const;

 private:
  class SampledBatch;

  void take_seeds(const ArrayView& seeds, Stream stream);
  /// A mapped file would become resident as a whole, even if few of its nodes are seeds.
  void keep_only_seed_labels(const Array& labels);
  [[nodiscard]] bool has_seed_edges() const { return seed_ends_.size() == 2; }
  [[nodiscard]] Array seeds_of(const Array& items) const;
  [[nodiscard]] Sample draw(const Array& items, uint64_t batch_number, uint64_t seed);

  BatchFeatures features_;
  Graph graph_;
  std::shared_ptr<Feature> labels_;
  Array items_;
  /// If the items are numbers: the seed nodes, or the sources and the destinations of the seed edges.
  std::vector<Array> seed_ends_;
  SampleOptions sampling_;
  int64_t rank_;
  bool reads_edges_;
  BatchDelivery delivery_;
  Placement sampled_at_;
};

}  // namespace featcache
