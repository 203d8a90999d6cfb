#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/process.h"
#include "loader/pipeline.h"

namespace featcache {

/// A pipeline for batches that its consumer samples itself, as the PyG and the sharded loaders do in Python. One thread
/// at a time may use it.
class FedPipeline {
 public:
  /// The requests must gather.
  FedPipeline(const std::vector<FeatureRequest>& requests, const PipelineLimits& limits);

  /// Whether another batch could be read or announced now.
  [[nodiscard]] bool wants_batch();
  /// The ids lie on the host, and must not change until their batch is taken. They are checked when it is read.
  void add(const std::vector<Array>& id_lists);
  /// The batches that were added and not yet taken.
  [[nodiscard]] int64_t queued();
  /// The rows of the earliest of them, by request, each ready in the order of its stream.
  std::vector<Array> take(const std::vector<Stream>& streams);

 private:
  class Batch;
  struct Queue {
    Mutex mutex;
    /// From the batch with the number `first` on.
    std::deque<std::shared_ptr<Batch>> batches GUARDED_BY(mutex);
    int64_t first GUARDED_BY(mutex) = 0;
  };

  /// Forgets the batches that the pipeline has handed over.
  void drop_taken();

  ProcessMark mark_;
  std::vector<FeatureRequest> requests_;
  PipelineLimits limits_;
  Queue queue_;
  int64_t added_since_taking_ = 0;
  /// Last, as its thread uses the queue.
  Pipeline pipeline_;
};

}  // namespace featcache
