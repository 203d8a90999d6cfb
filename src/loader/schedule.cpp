#include "loader/schedule.h"

#include <algorithm>
#include <numeric>

#include "runtime/arrays.h"
#include "sampling/shuffle.h"

namespace featcache {
namespace {

int64_t count_batches(int64_t items, const LoaderOptions& options) {
  return options.drop_last ? items / options.world_size / options.batch_size
                           : ceil_div(ceil_div(items, options.world_size), options.batch_size);
}

}  // namespace

Schedule::Schedule(const Array& items, const LoaderOptions& options)
    : items_(items),
      order_(options.shuffle ? Array::empty(items_.shape(), kInt64) : items_),
      distinct_epochs_(options.packed.paths.empty() ? 0 : options.distinct_epochs),
      shuffle_(options.shuffle),
      seed_(options.seed),
      rank_(options.rank),
      world_size_(options.world_size),
      batch_size_(options.batch_size),
      all_batches_(count_batches(items_.size(), options)),
      num_batches_(std::min(all_batches_, options.max_batches.value_or(all_batches_))),
      share_(std::max(items_.size() / world_size_ + (rank_ < items_.size() % world_size_ ? 1 : 0), all_batches_)) {}

void Schedule::set_seed(uint64_t seed) {
  if (std::exchange(seed_, seed) != seed) ordered_epoch_ = repeated_epoch_ = std::nullopt;
}

void Schedule::shuffle_for(uint64_t epoch) {
  if (!shuffle_ || std::exchange(ordered_epoch_, epoch) == epoch) return;
  const std::span order(elements<int64_t>(order_), items_.size());
  std::ranges::copy(items_.values<int64_t>(), order.begin());
  shuffle(order, random_word(random_word(mix(seed_), epoch), 0));
}

Schedule::Origin Schedule::origin_of(uint64_t epoch, int64_t batch) {
  if (distinct_epochs_ == 0 || epoch < distinct_epochs_) return {epoch, batch};
  if (shuffle_ && repeated_epoch_ != epoch) {
    // All ranks get the same order, so that their batches of one number still make up one larger batch.
    batch_order_.resize(num_batches_);
    std::iota(batch_order_.begin(), batch_order_.end(), 0);
    shuffle(std::span(batch_order_), random_word(random_word(mix(seed_), epoch), 0));
    repeated_epoch_ = epoch;
  }
  return {epoch % distinct_epochs_, shuffle_ ? batch_order_[batch] : batch};
}

int64_t Schedule::begin_of(int64_t batch) const {
  // A rank that is an item short leaves one for its last batch.
  return std::min(batch * batch_size_, share_ - (all_batches_ - batch));
}

Array Schedule::items_of(uint64_t epoch, int64_t batch) {
  shuffle_for(epoch);
  const int64_t begin = begin_of(batch);
  Array items = Array::empty({begin_of(batch + 1) - begin}, kInt64);
  for (int64_t i = 0; i < items.size(); ++i)
    elements<int64_t>(items)[i] = elements<int64_t>(order_)[((begin + i) * world_size_ + rank_) % order_.size()];
  return items;
}

}  // namespace featcache
