#include "loader/batch_maker.h"

#include <algorithm>

#include "base/completion.h"
#include "base/fail.h"
#include "base/stopwatch.h"
#include "base/trace.h"
#include "featcache/tiers.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "runtime/mapped_rows.h"
#include "sampling/sampler.h"
#include "table/tier.h"

namespace featcache {
namespace {

void require_row_per_node(const Feature& table, const Graph& graph, const char* what) {
  if (table.num_rows() != Feature::kNoRowCount && table.num_rows() < graph.num_nodes()) {
    fail<ValueError>("the graph has {} nodes, but the {} have only {} rows", graph.num_nodes(), what, table.num_rows());
  }
}

/// With the room that numbering leaves behind the input nodes.
int64_t bytes_of(const Sample& sample) {
  int64_t bytes = byte_size(sample.pairs.shape(), sample.pairs.dtype());
  for (const Graph& block : sample.blocks)
    bytes += 8 * block.num_nodes() + (block.num_nodes() + 2 * block.num_edges()) * block.indices().dtype().bytes;
  for (const Array& ids : sample.edge_ids) bytes += 8 * ids.size();
  return bytes;
}

/// Ranks draw the same neighbours for a node, as one larger batch would. Negatives go by position, and must differ.
uint64_t sampling_seed(const LoaderOptions& options) {
  return options.sampling.negatives > 0 && options.rank > 0 ? random_word(options.seed, options.rank) : options.seed;
}

/// Whether it is the library's, and not an interruption.
bool is_own(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

BatchMaker::BatchMaker(Graph graph, std::shared_ptr<Feature> features, const ArrayView& seeds,
                       const LoaderOptions& options, Stream stream)
    : graph_(std::move(graph)),
      features_(std::move(features)),
      sampling_{options.fanouts, sampling_seed(options), options.sampling},
      gather_(options.gather) {
  if (!features_) fail<ValueError>("the loader's features are null");
  destination_ = result_placement(features_->placement());
  sampled_at_ = sampling_place(graph_, destination_);
  require_one_node_type(graph_);
  check_sampling(sampled_at_, graph_, sampling_, are_edges(seeds));
  require_row_per_node(*features_, graph_, "features");
  if (options.labels) {
    labels_ = MemoryFeature::create(*options.labels);
    if (!are_edges(seeds)) {
      require_row_per_node(*labels_, graph_, "labels");
    } else if (labels_->num_rows() != seeds.shape()[1]) {
      fail<ValueError>("there are {} seed edges, but {} rows of labels", seeds.shape()[1], labels_->num_rows());
    }
  }

  for (const Placement where : {destination_, graph_.placement(), labels_ ? labels_->placement() : Placement::cpu()}) {
    if (!where.on_device()) continue;
    if (device_ >= 0 && where.device != device_) {
      fail<PlacementError>("a loader works on one device, but its data is on cuda:{} and on {}", device_, where.name());
    }
    device_ = where.device;
  }
  if (device_ >= 0) {
    const cuda::DeviceScope scope(device_, stream);
    cuda::refuse_capture(stream, "making a Loader", "it works on a thread of the host");
    cuda::Event(stream).precede(stream_.emplace(device_));
  }
  for (size_t layer = 0; layer < options.fanouts.size(); ++layer)
    transposes_wanted_.push_back(std::make_shared<std::atomic<bool>>());
  take_seeds(seeds, stream);
  if (options.labels && !has_seed_edges()) keep_only_seed_labels(*options.labels);
}

void BatchMaker::keep_only_seed_labels(const Array& labels) {
  const int64_t row_bytes = byte_size(labels_->row_shape(), labels.dtype());
  const int64_t kept_bytes = items_.size() * (row_bytes + int64_t{sizeof(int64_t)});
  if (kept_bytes > labels.shape()[0] * row_bytes / 2 || !is_mapped_file(labels)) return;
  labels_ = MemoryFeature::create(copy_mapped_rows(labels, items_));
  seed_ends_ = {std::exchange(items_, all_ids(items_.size(), kInt64))};
}

void BatchMaker::take_seeds(const ArrayView& seeds, Stream stream) {
  const auto checked = [&](const ArrayView& nodes) {
    return checked_ids(nodes, {graph_.num_nodes(), "seed", "nodes"}, kInt64, Placement::cpu(), stream);
  };
  if (!are_edges(seeds)) {
    items_ = checked(seeds);
    return;
  }
  for (const int64_t row : {0, 1}) seed_ends_.push_back(checked(id_row(seeds, 2, row, "seed edge")));
  items_ = all_ids(seeds.shape()[1], kInt64);
}

Array BatchMaker::seeds_of(const Array& items) const {
  if (seed_ends_.empty()) return items;
  Array seeds = Array::empty(has_seed_edges() ? Shape{2, items.size()} : items.shape(), kInt64);
  auto* next = elements<int64_t>(seeds);
  for (const Array& ends : seed_ends_) {
    for (const int64_t item : items.values<int64_t>()) *next++ = elements<int64_t>(ends)[item];
  }
  return seeds;
}

int64_t BatchMaker::room_for_announcements(int64_t own) const noexcept {
  int64_t room = 0;
  error_of([&] {
    auto& tier = static_cast<Tier&>(*features_);
    const int64_t capacity = tier.window_ids();
    // Another loader may hold more than half, but only until this one has taken its half.
    room = capacity - own - std::clamp<int64_t>(tier.announced_ids() - own, 0, capacity / 2);
  });
  return room;
}

Sample BatchMaker::draw(const Array& items, uint64_t batch_number) {
  const TraceSpan span("sample");
  const Stopwatch clock;
  sampling_.batch_number = batch_number;
  Sample drawn = sample_at(sampled_at_, graph_, seeds_of(items), sampling_, own_stream());
  sample_seconds_ += clock.seconds();
  return drawn;
}

ForeseenBatch BatchMaker::foresee(const Array& items, uint64_t batch_number, int64_t spare_bytes) noexcept {
  ForeseenBatch foreseen;
  error_of([&] {
    const Sample drawn = draw(items, batch_number);
    const Stopwatch clock;
    foreseen.announcement = static_cast<Tier&>(*features_).announce_checked(drawn.input_nodes, own_stream());
    foreseen.ids = drawn.input_nodes.size();
    request_seconds_ += clock.seconds();
    if (const int64_t bytes = bytes_of(drawn); bytes <= spare_bytes) {
      foreseen.sample = drawn;
      foreseen.sample_bytes = bytes;
    }
  });
  return foreseen;
}

PendingBatch BatchMaker::start(const Array& items, uint64_t batch_number, ForeseenBatch foreseen) noexcept {
  PendingBatch pending;
  pending.announcement = std::move(foreseen.announcement);
  pending.error =
      error_of([&] { fill(pending, items, foreseen.sample ? *foreseen.sample : draw(items, batch_number)); });
  if (pending.error) pending.announcement = {};
  return pending;
}

void BatchMaker::fill(PendingBatch& pending, const Array& items, const Sample& drawn) {
  Stopwatch clock;
  const Stream stream = own_stream();
  Batch& batch = pending.batch;
  std::optional<cuda::DeviceScope> scope;
  if (stream_) scope.emplace(device_);
  batch.seeds = deliver(drawn.seeds);
  batch.input_nodes = deliver(drawn.input_nodes);
  sample_seconds_ += clock.lap();

  // The rows take longest, so their read starts before the rest of the batch is queued.
  if (const auto& tier = static_cast<const Tier&>(*features_); tier.table().updatable())
    pending.watch = std::make_unique<BatchWatch>(tier.updates(), drawn.input_nodes);
  request_rows(pending, stream);
  request_seconds_ += clock.lap();

  for (const Graph& block : drawn.blocks) batch.blocks.push_back(deliver(block, batch.blocks.size()));
  for (const Array& ids : drawn.edge_ids) batch.edge_ids.push_back(deliver(ids));
  if (has_seed_edges()) batch.pairs = deliver(drawn.pairs);
  if (labels_) {
    const bool on_device = labels_->placement().on_device();
    batch.labels = deliver(on_device ? labels_->read_async(items, stream).on(stream) : labels_->read(items, stream));
  }
  if (destination_.on_device()) pending.sampled = cuda::Event(stream);
  sample_seconds_ += clock.lap();
}

Array BatchMaker::deliver(const Array& array) const {
  const bool uploads = destination_.on_device() && !array.placement().on_device();
  return uploads ? queue_copy(array, device_, own_stream()) : array.to(destination_, own_stream());
}

Graph BatchMaker::deliver(const Graph& block, size_t layer) const {
  if (!destination_.on_device()) return block.to(destination_, own_stream());
  Graph placed =
      GraphAccess::make(deliver(block.indptr()), deliver(block.indices()), block.num_sources(), require_checked(block));
  if (*transposes_wanted_[layer]) {
    transposed_of(Operation("a Loader", destination_, "the block is", own_stream()), placed);
  } else {
    GraphAccess::facts(placed).transpose_wanted = transposes_wanted_[layer];
  }
  return placed;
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
  const int64_t extra = 1 + count * kBookkeepingPerRow + bytes_of(batch);
  const double held =
      ((static_cast<double>(wanted) + 1) * rows + kAllowanceBytes) / (rows + static_cast<double>(extra));
  return held - 1 >= static_cast<double>(wanted) ? wanted : std::max<int64_t>(static_cast<int64_t>(held) - 1, 1);
}

void BatchMaker::check_stream(Stream stream) const {
  if (!destination_.on_device()) return;
  const cuda::DeviceScope scope(device_, stream);
  cuda::refuse_capture(stream, "taking a batch from a Loader", "each batch has memory and sizes of its own");
}

Batch BatchMaker::finish(PendingBatch pending, Stream stream, cuda::Event& handed_over) {
  if (pending.error) std::rethrow_exception(pending.error);
  Batch& batch = pending.batch;
  std::optional<cuda::DeviceScope> scope;
  if (destination_.on_device()) {
    scope.emplace(device_, stream);
    pending.sampled.precede(stream);
    for (const Array* array : {&batch.seeds, &batch.input_nodes, &batch.pairs, &batch.labels}) note_use(*array, stream);
    for (const Array& ids : batch.edge_ids) note_use(ids, stream);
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
  } else if (changed.ids.empty() || !is_own(error)) {
    std::rethrow_exception(error);
  } else {  // An update may have inserted the key that was missing.
    request_rows(pending, stream);
    take_rows();
  }
  if (scope) handed_over = cuda::Event(stream);
  return std::move(batch);
}

}  // namespace featcache
