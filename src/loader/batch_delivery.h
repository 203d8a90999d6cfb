#pragma once

#include <atomic>
#include <initializer_list>
#include <optional>

#include "base/stopwatch.h"
#include "featcache/graph.h"
#include "loader/pipeline.h"
#include "runtime/cuda.h"

namespace featcache {

/// Where the features put their results: a device if any of them does. Nothing without features.
std::optional<Placement> destination_of(const std::vector<FeatureRequest>& requests);

/// The way of a loader's samples to where its batches are delivered.
class BatchDelivery {
 public:
  /// `inputs` are the places of the loader's other data, which must be ready in the order of `stream`. Throws unless
  /// all is on one device or the host. `kinds_of_block` counts the blocks of a batch.
  BatchDelivery(Placement destination, std::initializer_list<Placement> inputs, size_t kinds_of_block, Stream stream);

  [[nodiscard]] Placement destination() const { return destination_; }
  /// On which all of the loader's work is queued.
  [[nodiscard]] Stream own_stream() const { return stream_ ? Stream(*stream_) : Stream(); }

  /// A copy at the destination, ready in the order of the own stream, unless the array lies there already.
  [[nodiscard]] Array deliver(const Array& array) const;
  /// The same for a block. It is transposed too, if the trainer has needed that of one of its kind before.
  [[nodiscard]] Graph deliver(const Graph& block, size_t kind) const;
  /// The end of what is queued so far, if the destination is a device.
  [[nodiscard]] cuda::Event mark_completion() const;
  /// Waits for what is queued so far.
  void wait() const;

  /// Runs the work with the loader's device current, and counts its time as sampling.
  template <class Work>
  void timed(const Work& work) {
    const Stopwatch clock;
    std::optional<cuda::DeviceScope> scope;
    if (stream_) scope.emplace(device_);
    work();
    sample_seconds_ += clock.seconds();
  }
  [[nodiscard]] double sample_seconds() const { return sample_seconds_; }

  /// Throws if batches cannot be taken on the stream.
  void check_stream(Stream stream) const;
  /// Calls `take` with the destination's device current, if it has one. It then returns the point at which the stream
  /// gets the batch.
  cuda::Event hand_over(Stream stream, const std::function<void()>& take) const;

 private:
  Placement destination_;
  /// The one device that the loader's data is on, or -1.
  int device_ = -1;
  std::optional<cuda::OwnedStream> stream_;
  /// By kind of block. See GraphFacts::transpose_wanted.
  std::vector<std::shared_ptr<std::atomic<bool>>> transposes_wanted_;
  std::atomic<double> sample_seconds_ = 0;
};

/// Tells the pools that the stream uses the block.
void note_use(const Graph& block, Stream stream);
/// With the room that numbering leaves behind its sources.
int64_t bytes_of(const Graph& block);

}  // namespace featcache
