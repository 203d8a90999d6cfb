// All of a Loader's batch but its rows: the sample, the labels, and their way to where the batch is delivered.
#pragma once

#include <atomic>
#include <optional>

#include "featcache/loader.h"
#include "loader/batch_features.h"
#include "runtime/cuda.h"

namespace featcache {

class BatchSampler {
 public:
  /// Throws unless the parts fit each other. Those on a device must be ready in the order of `stream`.
  BatchSampler(Graph graph, const BatchFeatures& features, const ArrayView& seeds, const LoaderOptions& options,
               Stream stream);

  /// What batches are made of, as int64 on the host: the seed nodes, or the seeds' numbers. They index the labels.
  [[nodiscard]] const Array& items() const { return items_; }
  /// On which all of its work is queued.
  [[nodiscard]] Stream own_stream() const { return stream_ ? Stream(*stream_) : Stream(); }

  /// The batch is sampled once a pipeline asks for its ids, and must not outlive this object.
  std::shared_ptr<SourceBatch> batch_of(Array items, uint64_t batch_number, uint64_t seed);
  /// For a batch from `batch_of` that the pipeline has started. Calls `add_rows` once the rest is ready in the order of
  /// `stream`. On a device, it returns the point at which that stream gets the batch.
  cuda::Event hand_over(SourceBatch& started, Stream stream, const std::function<void(Batch&)>& add_rows) const;
  /// Throws if batches cannot be taken on the stream.
  void check_stream(Stream stream) const;

  [[nodiscard]] double sample_seconds() const { return sample_seconds_; }

 private:
  class SampledBatch;

  void take_seeds(const ArrayView& seeds, Stream stream);
  /// A mapped file would become resident as a whole, even if few of its nodes are seeds.
  void keep_only_seed_labels(const Array& labels);
  [[nodiscard]] bool has_seed_edges() const { return seed_ends_.size() == 2; }
  [[nodiscard]] Array seeds_of(const Array& items) const;
  [[nodiscard]] Sample draw(const Array& items, uint64_t batch_number, uint64_t seed);
  /// A copy at the destination, ready in the order of the sampler's stream, unless the array lies there already.
  [[nodiscard]] Array deliver(const Array& array) const;
  /// The same for the block of a layer. It is transposed too, if the trainer has needed that of this layer before.
  [[nodiscard]] Graph deliver(const Graph& block, size_t layer) const;

  Graph graph_;
  std::shared_ptr<Feature> labels_;
  Array items_;
  /// If the items are numbers: the seed nodes, or the sources and the destinations of the seed edges.
  std::vector<Array> seed_ends_;
  SampleOptions sampling_;
  int64_t rank_;
  bool reads_edges_;
  Placement destination_;
  Placement sampled_at_;
  /// The one device that the graph, the features or the labels are on, or -1.
  int device_ = -1;
  std::optional<cuda::OwnedStream> stream_;
  /// By layer. See GraphFacts::transpose_wanted.
  std::vector<std::shared_ptr<std::atomic<bool>>> transposes_wanted_;
  std::atomic<double> sample_seconds_ = 0;
};

}  // namespace featcache
