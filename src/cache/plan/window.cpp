#include "cache/plan/window.h"

#include <algorithm>

#include "runtime/ids.h"

namespace featcache {
namespace {

std::optional<uint64_t> fingerprint_of(const ArrayView& ids) {
  if (ids.placement().on_device()) return std::nullopt;
  constexpr int64_t kSamples = 16;
  uint64_t hash = 0;
  for (int64_t i = 0; i < ids.size(); i += ceil_div(ids.size(), kSamples)) hash = random_word(hash, id_span(ids)[i]);
  return hash;
}

}  // namespace

void Window::add(const AnnouncementToken& token, const Array& ids) {
  batches_.push_back({token, ids, ids.size(), fingerprint_of(ids)});
  announced_ids_ += ids.size();
}

Window::Position Window::find(const ArrayView& ids) {
  const std::optional<uint64_t> fingerprint = empty() ? std::nullopt : fingerprint_of(ids);
  return std::ranges::find_if(batches_, [&](const Batch& batch) {
    const bool may_be_same = !fingerprint || !batch.fingerprint || batch.fingerprint == fingerprint;
    return batch.count == ids.size() && may_be_same && !batch.token.expired();
  });
}

AnnouncementToken Window::arrive(const ArrayView& ids) {
  const auto found = find(ids);
  if (found == batches_.end()) return {};
  AnnouncementToken token = found->token;
  take_out_as_read(found);
  return token;
}

int64_t Window::arrive(const AnnouncementToken& token) {
  const auto found = std::ranges::find_if(batches_, [&](const Batch& batch) {
    return !batch.token.owner_before(token) && !token.owner_before(batch.token);
  });
  if (found == batches_.end()) return 0;
  const int64_t swept = std::max<int64_t>(found->swept_rows, 0);
  take_out_as_read(found);
  return swept;
}

void Window::take_out_as_read(Position batch) {
  // A loader that was left in the middle of an epoch would hold its place for ever. Two that take turns overtake each
  // other by less than the window.
  const int64_t patience = std::ssize(batches_) + 8;
  for (auto earlier = batches_.begin(); earlier != batch;)
    earlier = ++earlier->overtaken > patience ? erase(earlier) : std::next(earlier);
  erase(batch);
}

Window::Position Window::erase(Position batch) {
  announced_ids_ -= batch->count;
  if (batch->sequence >= 0) {
    live_[batch->sequence % kMaxWindow] = 0;
    entered_ids_ -= batch->count;
    --entered_;
  }
  return batches_.erase(batch);
}

void Window::forget_withdrawn() {
  for (auto batch = batches_.begin(); batch != batches_.end();)
    batch = batch->token.expired() ? erase(batch) : std::next(batch);
}

void Window::advance(const std::function<void(Batch&)>& enter) {
  forget_withdrawn();
  for (Batch& batch : batches_) {
    if (batch.sequence >= 0) continue;
    if (entered_ids_ >= capacity_ids_ || next_sequence_ - first_sequence() >= kMaxWindow) return;
    batch.sequence = next_sequence_++;
    live_[batch.sequence % kMaxWindow] = 1;
    entered_ids_ += batch.count;
    ++entered_;
    enter(batch);
  }
}

}  // namespace featcache
