#include "loader/batch_sampler.h"

#include <algorithm>

#include "base/fail.h"
#include "base/trace.h"
#include "featcache/tiers.h"
#include "graph/graph_access.h"
#include "runtime/arrays.h"
#include "runtime/ids.h"
#include "runtime/mapped_rows.h"
#include "sampling/sampler.h"

namespace featcache {
namespace {

int64_t bytes_of_sample(const Sample& sample) {
  int64_t bytes = byte_size(sample.pairs.shape(), sample.pairs.dtype());
  for (const Graph& block : sample.blocks) bytes += bytes_of(block);
  for (const Array& ids : sample.edge_ids) bytes += 8 * ids.size();
  return bytes;
}

}  // namespace

class BatchSampler::SampledBatch final : public SourceBatch {
 public:
  SampledBatch(BatchSampler& sampler, Array items, uint64_t batch_number, uint64_t seed)
      : sampler_(sampler),
        delivery_(sampler.delivery_),
        items_(std::move(items)),
        batch_number_(batch_number),
        seed_(seed) {}

  std::vector<Array> id_lists() override { return id_lists_of(drawn()); }
  [[nodiscard]] int64_t sample_bytes() const override { return drawn_ ? bytes_of_sample(*drawn_) : 0; }
  void forget_sample() noexcept override { drawn_.reset(); }

  std::vector<Array> delivered_id_lists() override {
    const Sample& sample = drawn();
    delivery_.timed([&] {
      batch_.input_nodes = delivery_.deliver(sample.input_nodes);
      for (const Array& ids : sample.edge_ids) batch_.edge_ids.push_back(delivery_.deliver(ids));
    });
    return id_lists_of(batch_);
  }

  void complete() override {
    const Sample& sample = drawn();
    const Stream stream = delivery_.own_stream();
    delivery_.timed([&] {
      batch_.seeds = delivery_.deliver(sample.seeds);
      for (const Graph& block : sample.blocks) batch_.blocks.push_back(delivery_.deliver(block, batch_.blocks.size()));
      if (sampler_.has_seed_edges()) batch_.pairs = delivery_.deliver(sample.pairs);
      if (Feature* labels = sampler_.labels_.get()) {
        const bool on_device = labels->placement().on_device();
        batch_.labels =
            delivery_.deliver(on_device ? labels->read_async(items_, stream).on(stream) : labels->read(items_, stream));
      }
      completed_ = delivery_.mark_completion();
    });
    drawn_.reset();
  }

  /// With the destination's device current, if it has one. The batch is then ready in the order of the stream.
  Batch& take(Stream stream) {
    if (!delivery_.destination().on_device()) return batch_;
    completed_.precede(stream);
    for (const Array* array : {&batch_.seeds, &batch_.input_nodes, &batch_.pairs, &batch_.labels})
      note_use(*array, stream);
    for (const Array& ids : batch_.edge_ids) note_use(ids, stream);
    for (const Graph& block : batch_.blocks) note_use(block, stream);
    return batch_;
  }

 private:
  const Sample& drawn() { return drawn_ ? *drawn_ : drawn_.emplace(sampler_.draw(items_, batch_number_, seed_)); }

  [[nodiscard]] std::vector<Array> id_lists_of(const Sample& sample) const {
    std::vector<Array> lists{sample.input_nodes};
    if (sampler_.reads_edges_) lists.insert(lists.end(), sample.edge_ids.begin(), sample.edge_ids.end());
    return lists;
  }

  BatchSampler& sampler_;
  BatchDelivery& delivery_;
  Array items_;
  uint64_t batch_number_;
  uint64_t seed_;
  /// Where it was sampled.
  std::optional<Sample> drawn_;
  /// At the destination, and complete after the event.
  Batch batch_;
  cuda::Event completed_;
};

BatchSampler::BatchSampler(BatchFeatures features, Graph graph, const ArrayView& seeds, const LoaderOptions& options,
                           Stream stream)
    : features_(std::move(features)),
      graph_(std::move(graph)),
      sampling_{options.fanouts, options.seed, options.sampling},
      rank_(options.rank),
      reads_edges_(features_.reads_edges()),
      delivery_(destination_of(features_.requests()).value_or(result_placement(graph_.placement())),
                {graph_.placement(), options.labels ? options.labels->placement() : Placement::cpu()},
                options.fanouts.size(), stream),
      sampled_at_(sampling_place(graph_, delivery_.destination())) {
  sampling_.sampling.edge_ids |= reads_edges_;
  require_one_node_type(graph_);
  check_sampling(sampled_at_, graph_, sampling_, are_edges(seeds));
  if (options.labels) {
    labels_ = MemoryFeature::create(*options.labels);
    if (!are_edges(seeds)) {
      require_row_for_each(Domain::kNode, graph_, *labels_, "labels");
    } else if (labels_->num_rows() != seeds.shape()[1]) {
      fail<ValueError>("there are {} seed edges, but {} rows of labels", seeds.shape()[1], labels_->num_rows());
    }
  }

  take_seeds(seeds, stream);
  if (options.labels && !has_seed_edges()) keep_only_seed_labels(*options.labels);
}

void BatchSampler::keep_only_seed_labels(const Array& labels) {
  const int64_t row_bytes = byte_size(labels_->row_shape(), labels.dtype());
  const int64_t kept_bytes = items_.size() * (row_bytes + int64_t{sizeof(int64_t)});
  if (kept_bytes > labels.shape()[0] * row_bytes / 2 || !is_mapped_file(labels)) return;
  labels_ = MemoryFeature::create(copy_mapped_rows(labels, items_));
  seed_ends_ = {std::exchange(items_, all_ids(items_.size(), kInt64))};
}

void BatchSampler::take_seeds(const ArrayView& seeds, Stream stream) {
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

Array BatchSampler::seeds_of(const Array& items) const {
  if (seed_ends_.empty()) return items;
  Array seeds = Array::empty(has_seed_edges() ? Shape{2, items.size()} : items.shape(), kInt64);
  auto* next = elements<int64_t>(seeds);
  for (const Array& ends : seed_ends_) {
    for (const int64_t item : items.values<int64_t>()) *next++ = elements<int64_t>(ends)[item];
  }
  return seeds;
}

Sample BatchSampler::draw(const Array& items, uint64_t batch_number, uint64_t seed) {
  const TraceSpan span("sample");
  sampling_.batch_number = batch_number;
  // Ranks draw the same neighbours for a node, as one larger batch would. Negatives go by position, and must differ.
  sampling_.seed = sampling_.sampling.negatives > 0 && rank_ > 0 ? random_word(seed, rank_) : seed;
  Sample drawn;
  delivery_.timed([&] {
    drawn = sample_at(sampled_at_, graph_, seeds_of(items), sampling_, delivery_.own_stream());
    // Sampling waits for the input nodes, but the ids of edges may be written after that.
    if (reads_edges_ && sampled_at_.on_device()) delivery_.wait();
  });
  return drawn;
}

std::shared_ptr<SourceBatch> BatchSampler::batch_of(Array items, uint64_t batch_number, uint64_t seed) {
  return std::make_shared<SampledBatch>(*this, std::move(items), batch_number, seed);
}

Batch BatchSampler::take(SourceBatch& started, std::deque<Prefetch>& reads, Stream stream) const {
  Batch& batch = static_cast<SampledBatch&>(started).take(stream);
  features_.take(reads, batch, stream);
  return std::move(batch);
}

}  // namespace featcache
