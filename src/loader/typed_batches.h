// A HeteroLoader's batches: their samples, and the features that they read.
#pragma once

#include "featcache/hetero_loader.h"
#include "loader/batch_delivery.h"
#include "sampling/typed_sampler.h"

namespace featcache {

/// What `EpochRunner` needs. A batch's lists of ids are only those that some feature reads.
class TypedBatches {
 public:
  using Result = HeteroBatch;

  TypedBatches(HeteroGraph graph, const FeatureStore& store, const std::vector<TypedSeeds>& seeds,
               const LoaderOptions& options, const TypedSampling& typed, Stream stream);

  /// The seeds' numbers, counted on through their types.
  [[nodiscard]] const Array& items() const { return items_; }
  [[nodiscard]] const std::vector<FeatureRequest>& requests() const { return reads_.requests; }
  [[nodiscard]] const BatchDelivery& delivery() const { return delivery_; }

  std::shared_ptr<SourceBatch> batch_of(Array items, uint64_t batch_number, uint64_t seed);
  HeteroBatch take(SourceBatch& started, std::deque<Prefetch>& reads, Stream stream) const;

 private:
  class SampledBatch;

  /// The nodes of a type, or the edges of a relation in one hop.
  struct IdList {
    Domain domain;
    size_t position;
    int64_t hop;

    bool operator==(const IdList&) const = default;
  };
  struct Reads {
    std::vector<IdList> lists;
    std::vector<FeatureRequest> requests;
    /// By request.
    std::vector<FeatureKey> keys;
  };

  static Reads plan_reads(const HeteroGraph& graph, const FeatureStore& store, const LoaderOptions& options,
                          const TypedSampling& typed);

  HeteroGraph graph_;
  Reads reads_;
  BatchDelivery delivery_;
  Placement sampled_at_;
  std::vector<CheckedSeeds> seeds_;
  /// Only the pipeline's thread changes it, for each batch that it samples.
  TypedPlan plan_;
  Array items_;
  int64_t rank_;
  bool gather_;
};

}  // namespace featcache
