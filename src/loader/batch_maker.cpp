#include "loader/batch_maker.h"

#include <algorithm>

#include "core/arrays.h"
#include "core/completion.h"
#include "core/fail.h"
#include "core/stopwatch.h"
#include "featcache/tiers.h"
#include "graph/sample_hop.h"
#include "store/tier.h"

namespace featcache {
namespace {

void require_row_per_node(const Feature& table, const Graph& graph, const char* what) {
  if (table.num_rows() != Feature::kNoRowCount && table.num_rows() < graph.num_nodes()) {
    fail<ValueError>("the graph has {} nodes, but the {} have only {} rows", graph.num_nodes(), what, table.num_rows());
  }
}

}  // namespace

BatchMaker::BatchMaker(Graph graph, std::shared_ptr<Feature> features, const LoaderOptions& options, Stream stream)
    : graph_(std::move(graph)), features_(std::move(features)), fanouts_(options.fanouts), gather_(options.gather) {
  if (!features_) fail<ValueError>("the loader's features are null");
  check_sampling(graph_, fanouts_);
  require_row_per_node(*features_, graph_, "features");
  if (options.labels) {
    labels_ = MemoryFeature::create(*options.labels);
    require_row_per_node(*labels_, graph_, "labels");
  }
  destination_ = result_placement(features_->placement());

  for (const Placement where : {destination_, graph_.placement(), labels_ ? labels_->placement() : Placement::cpu()}) {
    if (!where.on_device()) continue;
    if (device_ >= 0 && where.device != device_) {
      fail<PlacementError>("a loader works on one device, but its data is on cuda:{} and on {}", device_, where.name());
    }
    device_ = where.device;
  }
  if (device_ < 0) return;
  const cuda::DeviceScope scope(device_, stream);
  cuda::Event(stream).precede(stream_.emplace(device_));
}

PendingBatch BatchMaker::start(const Array& seeds, uint64_t seed) noexcept {
  PendingBatch pending;
  pending.error = error_of([&] { fill(pending, seeds, seed); });
  return pending;
}

void BatchMaker::fill(PendingBatch& pending, const Array& seeds, uint64_t seed) {
  Stopwatch clock;
  const Stream stream = stream_ ? Stream(*stream_) : Stream();
  if (stream_) cuda::bind_thread(device_);
  const Sample drawn = sample(graph_, seeds, {fanouts_, seed}, stream);
  Batch& batch = pending.batch;
  batch.seeds = drawn.seeds.to(destination_, stream);
  batch.input_nodes = drawn.input_nodes.to(destination_, stream);
  for (const Graph& block : drawn.blocks) batch.blocks.push_back(block.to(destination_, stream));
  if (labels_) batch.labels = labels_->read(seeds, stream).to(destination_, stream);
  if (destination_.on_device()) pending.sampled = cuda::Event(stream);
  sample_seconds_ += clock.lap();

  if (const auto& tier = static_cast<const Tier&>(*features_); tier.table().updatable()) {
    pending.watch = std::make_unique<BatchWatch>(
        tier.updates(), checked_ids(drawn.input_nodes, tier.id_range(), kInt64, Placement::cpu(), stream));
  }
  request_rows(pending, stream);
  request_seconds_ += clock.lap();
}

void BatchMaker::request_rows(PendingBatch& pending, Stream stream) const {
  if (gather_) {
    pending.features = features_->read_async(pending.batch.input_nodes, stream);
  } else {
    pending.lease = features_->acquire_async(pending.batch.input_nodes, stream);
  }
}

void BatchMaker::refresh(Batch& batch, UpdatedIds changed, Stream stream) {
  if (changed.ids.empty()) return;
  refreshed_rows_ += std::ssize(changed.ids);
  if (gather_) {
    const Array fresh = features_->read_async(std::move(changed.ids), stream).on(stream);
    scatter_rows(fresh, changed.which, batch.features, changed.positions, stream);
    return;
  }
  const RowLease fresh = features_->acquire_async(std::move(changed.ids), stream).on(stream);
  detail::LeaseState::amend(batch.lease, changed.positions, fresh, changed.which, stream);
}

int64_t BatchMaker::affordable_in_flight(const Batch& batch, int64_t wanted) const {
  // Of the 100 MB that a loader may take beyond its rows, the rest goes to the disk's buffers and the program itself.
  constexpr double kAllowanceBytes = 40e6;
  // Ids, slots, addresses and the plan of the reads, in two caches.
  constexpr int64_t kBookkeepingPerRow = 80;
  const int64_t count = batch.input_nodes.size();
  const auto rows =
      static_cast<double>(count) * static_cast<double>(byte_size(features_->row_shape(), features_->dtype()));
  int64_t extra = 1 + count * kBookkeepingPerRow;
  for (const Graph& block : batch.blocks)
    extra += 8 * block.num_nodes() + block.num_edges() * block.indices().dtype().bytes;
  const double held =
      ((static_cast<double>(wanted) + 1) * rows + kAllowanceBytes) / (rows + static_cast<double>(extra));
  return held - 1 >= static_cast<double>(wanted) ? wanted : std::max<int64_t>(static_cast<int64_t>(held) - 1, 1);
}

Batch BatchMaker::finish(PendingBatch pending, Stream stream) {
  if (pending.error) std::rethrow_exception(pending.error);
  Batch& batch = pending.batch;
  std::optional<cuda::DeviceScope> scope;
  if (destination_.on_device()) {
    scope.emplace(device_, stream);
    pending.sampled.precede(stream);
    for (const Array* array : {&batch.seeds, &batch.input_nodes, &batch.labels}) note_use(*array, stream);
    for (const Graph& block : batch.blocks) {
      note_use(block.indptr(), stream);
      note_use(block.indices(), stream);
    }
  }
  const auto take_rows = [&] {
    if (pending.features) batch.features = pending.features->on(stream);
    if (pending.lease) batch.lease = pending.lease->on(stream);
  };
  const std::exception_ptr error = error_of(take_rows);
  UpdatedIds changed = pending.watch ? pending.watch->changes() : UpdatedIds();
  pending.watch.reset();
  if (!error) {
    refresh(batch, std::move(changed), stream);
  } else if (changed.ids.empty()) {
    std::rethrow_exception(error);
  } else {  // An update may have inserted the key that was missing.
    request_rows(pending, stream);
    take_rows();
  }
  return std::move(batch);
}

}  // namespace featcache
