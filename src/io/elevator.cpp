#include "io/elevator.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "runtime/arrays.h"

namespace featcache {
namespace {

/// How many later requests may join while one is still being planned. It bounds how long they can hold that one up.
constexpr int64_t kMaxOvertakers = 64;

void sort_by_offset(std::span<RowRequest::Piece> pieces) {
  static_assert(sizeof(RowRequest::Piece) == sizeof(hwy::K64V64) &&
                offsetof(RowRequest::Piece, offset) == offsetof(hwy::K64V64, key));
  if (std::ranges::is_sorted(pieces, {}, &RowRequest::Piece::offset)) return;
  hwy::Sorter()(reinterpret_cast<hwy::K64V64*>(pieces.data()), pieces.size(), hwy::SortAscending());
}

}  // namespace

RowRequest::RowRequest(const ReadGeometry& geometry, std::span<const int64_t> ids, const RowMap& out, Completion done)
    : unsettled_(std::ssize(ids) * ceil_div(geometry.row_bytes, geometry.max_piece_bytes())), done_(std::move(done)) {
  storage_ = make_records<Piece>(unsettled_);
  pieces_ = {elements<Piece>(storage_), static_cast<size_t>(unsettled_)};
  Piece* piece = pieces_.data();
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t offset = geometry.data_offset + ids[i] * geometry.row_bytes;
    for (int64_t at = 0; at < geometry.row_bytes; at += geometry.max_piece_bytes())
      *piece++ = {out[i] + at, offset + at};
  }
  sort_by_offset(pieces_);
}

void RowRequest::settle(int64_t count, const std::exception_ptr& error) {
  if (error && !error_) error_ = error;
  unsettled_ -= count;
  if (unsettled_ == 0) std::exchange(done_, nullptr)(std::exchange(error_, nullptr));
}

void Sweep::add(std::shared_ptr<RowRequest> request) { waiting_.push_back(std::move(request)); }

bool Sweep::comes_later(const Rider& a, const Rider& b) {
  return std::tie(a.round, a.offset) > std::tie(b.round, b.offset);
}

void Sweep::board_waiting() {
  if (waiting_.empty()) return;
  if (riders_.empty()) cursor_ = -1;
  const int64_t oldest = riders_.empty() ? tickets_ : std::ranges::min_element(riders_, {}, &Rider::ticket)->ticket;
  for (; !waiting_.empty() && tickets_ - oldest <= kMaxOvertakers; waiting_.pop_front()) {
    const std::span pieces = waiting_.front()->pieces();
    const int64_t ahead = std::ranges::upper_bound(pieces, cursor_, {}, &RowRequest::Piece::offset) - pieces.begin();
    const int64_t next = ahead % std::ssize(pieces);
    riders_.push_back({.request = std::move(waiting_.front()),
                       .ticket = tickets_++,
                       .round = round_ + ahead / std::ssize(pieces),
                       .next = next,
                       .unplanned = std::ssize(pieces),
                       .offset = pieces[next].offset});
    std::ranges::push_heap(riders_, comes_later);
  }
}

int64_t Sweep::piece_bytes(int64_t offset) const {
  const int64_t most = geometry_.max_piece_bytes();
  if (geometry_.row_bytes <= most) return geometry_.row_bytes;
  return std::min(most, geometry_.row_bytes - (offset - geometry_.data_offset) % geometry_.row_bytes);
}

bool Sweep::extend(Extent& extent, Rider& rider) const {
  const int64_t bytes = piece_bytes(rider.offset);
  const int64_t begin = rider.offset & -geometry_.alignment;
  const int64_t end = (rider.offset + bytes + geometry_.alignment - 1) & -geometry_.alignment;
  if (extent.parts.empty()) {
    extent.offset = begin;
  } else if (rider.round != round_ || begin - (extent.offset + extent.bytes) > geometry_.merge_gap_bytes ||
             end - extent.offset > geometry_.max_read_bytes) {
    return false;
  }
  extent.bytes = end - extent.offset;
  extent.wanted_end = rider.offset + bytes;
  extent.parts.push_back({rider.offset, bytes, rider.request->pieces()[rider.next].target, rider.request.get()});
  if (std::exchange(rider.last_extent, extents_) != extents_) extent.requests.push_back(rider.request);
  return true;
}

bool Sweep::plan_next(Extent& extent) {
  extent.parts.clear();
  extent.requests.clear();
  ++extents_;
  for (board_waiting(); !riders_.empty();) {
    Rider& top = riders_.front();
    if (top.request->failed()) {
      top.request->settle(std::exchange(top.unplanned, 0), nullptr);
    } else if (extend(extent, top)) {
      round_ = top.round;
      cursor_ = top.offset;
      --top.unplanned;
    } else {
      break;
    }
    std::ranges::pop_heap(riders_, comes_later);
    Rider& rider = riders_.back();
    if (rider.unplanned == 0) {
      riders_.pop_back();
      if (extent.parts.empty()) board_waiting();
      continue;
    }
    const std::span pieces = rider.request->pieces();
    if (++rider.next == std::ssize(pieces)) {
      rider.next = 0;
      ++rider.round;
    }
    rider.offset = pieces[rider.next].offset;
    std::ranges::push_heap(riders_, comes_later);
  }
  return !extent.parts.empty();
}

void Sweep::cancel(const std::exception_ptr& error) {
  for (const Rider& rider : std::exchange(riders_, {})) rider.request->settle(rider.unplanned, error);
  for (const auto& request : std::exchange(waiting_, {})) request->settle(std::ssize(request->pieces()), error);
}

}  // namespace featcache
