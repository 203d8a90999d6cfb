#include "loader/fed_pipeline.h"

#include <algorithm>

#include "base/fail.h"

namespace featcache {

class FedPipeline::Batch final : public SourceBatch {
 public:
  explicit Batch(std::vector<Array> id_lists) : id_lists_(std::move(id_lists)) {}

  std::vector<Array> id_lists() override { return id_lists_; }
  [[nodiscard]] int64_t num_ids(size_t list) const { return id_lists_[list].size(); }

 private:
  std::vector<Array> id_lists_;
};

FedPipeline::FedPipeline(const std::vector<FeatureRequest>& requests, const PipelineLimits& limits)
    : requests_(requests), limits_(limits), pipeline_(requests, limits, {}) {
  const auto source = [&queue = queue_](int64_t index) -> std::shared_ptr<SourceBatch> {
    const Lock lock(queue.mutex);
    return queue.batches[index - queue.first];
  };
  pipeline_.restart(source, 0, 0);
}

// It asks no cache how much room is left, as their locks may be held for a whole look-up.
bool FedPipeline::wants_batch() {
  mark_.require_own("loader");
  const Lock lock(queue_.mutex);
  const int64_t ahead = std::ssize(queue_.batches) - limits_.batches_in_flight;
  // One more than are in flight, so that the next read can start as soon as a batch is taken.
  if (ahead < 1) return true;
  if (ahead >= limits_.most_announced() || added_since_taking_ >= Pipeline::kMaxAnnouncedInARow) return false;
  bool looks_ahead = false;
  for (size_t list = 0; list < pipeline_.num_id_lists(); ++list) {
    const int64_t window_ids = pipeline_.window_ids(list);
    looks_ahead |= window_ids > 0;
    int64_t ids = 0;
    for (auto batch = queue_.batches.end() - ahead; batch != queue_.batches.end(); ++batch)
      ids += (*batch)->num_ids(list);
    if (window_ids > 0 && ids >= window_ids) return false;
  }
  return looks_ahead;
}

void FedPipeline::add(const std::vector<Array>& id_lists) {
  mark_.require_own("loader");
  const auto on_device = [](const Array& ids) { return ids.placement().on_device(); };
  if (id_lists.size() < pipeline_.num_id_lists() || std::ranges::any_of(id_lists, on_device))
    fail<ValueError>("a batch needs {} lists of ids on the host", pipeline_.num_id_lists());
  {
    const Lock lock(queue_.mutex);
    queue_.batches.push_back(std::make_shared<Batch>(id_lists));
  }
  ++added_since_taking_;
  pipeline_.extend();
}

int64_t FedPipeline::queued() {
  mark_.require_own("loader");
  const Lock lock(queue_.mutex);
  return std::ssize(queue_.batches);
}

void FedPipeline::drop_taken() {
  const int64_t taken = pipeline_.taken();
  const Lock lock(queue_.mutex);
  for (; queue_.first < taken; ++queue_.first) queue_.batches.pop_front();
}

std::vector<Array> FedPipeline::take(const std::vector<Stream>& streams) {
  mark_.require_own("loader");
  if (streams.size() != requests_.size() || queued() == 0)
    fail<ValueError>("taking a batch needs one that was added, and {} streams", requests_.size());
  added_since_taking_ = 0;
  std::vector<Array> rows;
  const std::exception_ptr error = error_of([&] {
    pipeline_.take([&](SourceBatch& /*batch*/, std::deque<Prefetch>& reads) {
      cuda::Event handed_over;
      for (size_t i = 0; i < reads.size(); ++i) {
        rows.push_back(reads[i].take(streams[i]).array);
        if (const Placement where = rows.back().placement(); where.on_device()) {
          const cuda::DeviceScope scope(where.device, streams[i]);
          handed_over = cuda::Event(streams[i]);
        }
      }
      return handed_over;
    });
  });
  drop_taken();
  if (error) std::rethrow_exception(error);
  return rows;
}

}  // namespace featcache
