#include "cache/plan/window.h"

#include <algorithm>
#include <cassert>

namespace featcache {

void Window::add(const AnnouncedBatch& announced, const Array& ids) {
  batches_.push_back({announced, ids, ids.size()});
  announced_ids_ += ids.size();
}

int64_t Window::id_bytes() const {
  int64_t bytes = 0;
  for (const Batch& batch : batches_) bytes += batch.ids.size() * batch.ids.dtype().bytes;
  return bytes;
}

int64_t Window::arrive(const AnnouncedBatch& announced) {
  const auto batch = announced ? std::ranges::find(batches_, announced, &Batch::announced) : batches_.end();
  if (batch == batches_.end()) return 0;
  const int64_t swept = std::max<int64_t>(batch->swept_rows, 0);
  // A loader that was left in the middle of an epoch would hold its place for ever. Two that take turns overtake each
  // other by less than the window.
  const int64_t patience = std::ssize(batches_) + 8;
  for (auto earlier = batches_.begin(); earlier != batch;)
    earlier = ++earlier->overtaken > patience ? erase(earlier) : std::next(earlier);
  erase(batch);
  return swept;
}

Window::Position Window::erase(Position batch) {
  announced_ids_ -= batch->count;
  if (batch->sequence >= 0) {
    assert(live_[batch->sequence % kMaxWindow] != 0);
    live_[batch->sequence % kMaxWindow] = 0;
    entered_ids_ -= batch->count;
    --entered_;
  }
  return batches_.erase(batch);
}

void Window::forget_withdrawn() {
  for (auto batch = batches_.begin(); batch != batches_.end();)
    batch = batch->announced.is_withdrawn() ? erase(batch) : std::next(batch);
}

void Window::advance(const std::function<void(Batch&)>& enter) {
  forget_withdrawn();
  for (Batch& batch : batches_) {
    if (batch.sequence >= 0) continue;
    if (entered_ids_ >= capacity_ids_ || next_sequence_ - first_sequence() >= kMaxWindow) return;
    batch.sequence = next_sequence_++;
    assert(live_[batch.sequence % kMaxWindow] == 0);
    live_[batch.sequence % kMaxWindow] = 1;
    entered_ids_ += batch.count;
    ++entered_;
    enter(batch);
  }
}

}  // namespace featcache
