#include "cache/plan/window.h"

#include <algorithm>
#include <cassert>

namespace featcache {

void Window::add(const AnnouncedBatch& announced, const Array& ids) {
  batches_.push_back({announced, ids, announced.num_ids()});
  announced_ids_ += announced.num_ids();
}

int64_t Window::id_bytes() const {
  int64_t bytes = 0;
  for (const Batch& batch : batches_) bytes += batch.ids.size() * batch.ids.dtype().bytes;
  return bytes;
}

void Window::arrive(const AnnouncedBatch& announced) {
  if (!announced) return;
  // Users' own samplers cannot be told apart, and do not announce again. Two that take turns overtake each other by
  // less than the window, but one that was left in the middle of an epoch would hold its place for ever.
  const int64_t long_patience = std::ssize(batches_) + kPatience;
  bool is_earlier = std::ranges::find(batches_, announced, &Batch::announced) != batches_.end();
  for (auto batch = batches_.begin(); batch != batches_.end();) {
    if (batch->announced == announced) {
      is_earlier = false;
      batch = erase(batch);
      continue;
    }
    const bool is_own = batch->announced.announcer() == announced.announcer();
    batch->overtaken += is_own && is_earlier ? 1 : 0;
    batch->sat_out = is_own ? 0 : batch->sat_out + 1;
    const int64_t patience = batch->announced.announcer() != nullptr ? kPatience : long_patience;
    const bool expires = batch->overtaken > long_patience || batch->sat_out > patience;
    if (expires) batch->announced.expire();
    batch = expires ? erase(batch) : std::next(batch);
  }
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
