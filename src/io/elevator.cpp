#include "io/elevator.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <cassert>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/prefetch.h"
#include "base/thread_pool.h"
#include "runtime/arrays.h"

namespace featcache {
namespace {

/// How many later requests may join while one is still being planned. It bounds how long they can hold that one up.
constexpr int64_t kMaxOvertakers = 64;
constexpr int64_t kMaxActive = kMaxOvertakers + 1;

void sort_by_offset(std::span<RowRequest::Piece> pieces) {
  static_assert(sizeof(RowRequest::Piece) == sizeof(hwy::K64V64) &&
                offsetof(RowRequest::Piece, offset) == offsetof(hwy::K64V64, key));
  if (std::ranges::is_sorted(pieces, {}, &RowRequest::Piece::offset)) return;
  hwy::Sorter()(reinterpret_cast<hwy::K64V64*>(pieces.data()), pieces.size(), hwy::SortAscending());
}

/// Neither what the disk wrote nor the row's place is in the CPU's cache.
void prefetch_copy(const std::byte* from, const std::byte* to, int64_t bytes) {
  for (int64_t at = 0; at < std::min<int64_t>(bytes, 512); at += 64) {
    prefetch(from + at);
    prefetch(to + at);
  }
}

}  // namespace

RowRequest::RowRequest(const ReadGeometry& geometry, std::span<const int64_t> ids, const RowMap& out, Completion done)
    : unsettled_(std::ssize(ids) * ceil_div(geometry.row_bytes, geometry.max_piece_bytes())), done_(std::move(done)) {
  storage_ = make_records<Piece>(unsettled_);
  pieces_ = {elements<Piece>(storage_), static_cast<size_t>(storage_.size())};
  Piece* piece = pieces_.data();
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const int64_t offset = geometry.data_offset + ids[i] * geometry.row_bytes;
    for (int64_t at = 0; at < geometry.row_bytes; at += geometry.max_piece_bytes())
      *piece++ = {out[i] + at, offset + at};
  }
  sort_by_offset(pieces_);
}

void RowRequest::fail(const std::exception_ptr& error) {
  assert(unsettled_ > 0);
  if (!failed_.exchange(true)) error_ = error;
}

void RowRequest::settle(int64_t count) {
  const int64_t left = unsettled_ -= count;
  assert(left >= 0);
  if (left == 0) run_unattended([this] { std::exchange(done_, nullptr)(std::exchange(error_, nullptr)); });
}

Extent::Extent() {
  parts.reserve(1);
  shares.reserve(kMaxActive);
}

std::byte* Extent::whole_target(int64_t alignment) const {
  if (parts.empty() || reinterpret_cast<uintptr_t>(parts.front().target) % alignment != 0) return nullptr;
  int64_t covered = 0;
  for (const Part& part : parts) {
    if (part.offset != offset + covered || part.target != parts.front().target + covered) return nullptr;
    covered += part.bytes;
  }
  return covered == bytes ? parts.front().target : nullptr;
}

void Extent::copy_parts(const std::byte* data, int64_t valid_bytes) const {
  constexpr size_t kPartsAhead = 2;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i + kPartsAhead < parts.size()) {
      const Part& ahead = parts[i + kPartsAhead];
      prefetch_copy(data + (ahead.offset - offset), ahead.target, ahead.bytes);
    }
    const Part& part = parts[i];
    if (const int64_t start = part.offset - offset; start + part.bytes <= valid_bytes)
      std::memcpy(part.target, data + start, part.bytes);
  }
}

void Extent::settle(int64_t valid_bytes, const std::exception_ptr& error) {
  if (error) {
    for (const Part& part : parts) {
      if (part.offset - offset + part.bytes > valid_bytes) part.request->fail(error);
    }
  }
  for (const Share& share : shares) share.request->settle(share.pieces);
  parts.clear();
  shares.clear();
}

Elevator::Elevator(const ReadGeometry& geometry) : geometry_(geometry) { active_.reserve(kMaxActive); }

void Elevator::add(std::shared_ptr<RowRequest> request) { waiting_.push_back(std::move(request)); }

bool Elevator::comes_later(const Progress& a, const Progress& b) {
  return std::tie(a.round, a.offset) > std::tie(b.round, b.offset);
}

void Elevator::activate_waiting() {
  if (waiting_.empty()) return;
  if (active_.empty()) cursor_ = -1;
  const int64_t oldest =
      active_.empty() ? arrivals_ : std::ranges::min_element(active_, {}, &Progress::arrival)->arrival;
  const int64_t overtakers = geometry_.in_order ? 0 : kMaxOvertakers;
  for (; !waiting_.empty() && arrivals_ - oldest <= overtakers; waiting_.pop_front()) {
    const std::span pieces = waiting_.front()->pieces();
    const int64_t ahead = std::ranges::upper_bound(pieces, cursor_, {}, &RowRequest::Piece::offset) - pieces.begin();
    const int64_t next = ahead % std::ssize(pieces);
    active_.push_back({.request = std::move(waiting_.front()),
                       .arrival = arrivals_++,
                       .unplanned = std::ssize(pieces),
                       .next = next,
                       .offset = pieces[next].offset,
                       .round = round_ + ahead / std::ssize(pieces)});
    std::ranges::push_heap(active_, comes_later);
  }
  assert(std::ssize(active_) <= kMaxActive);
}

int64_t Elevator::piece_bytes(int64_t offset) const {
  const int64_t most = geometry_.max_piece_bytes();
  if (geometry_.row_bytes <= most) return geometry_.row_bytes;
  return std::min(most, geometry_.row_bytes - (offset - geometry_.data_offset) % geometry_.row_bytes);
}

bool Elevator::add_next_piece(Extent& extent, const Progress& progress) const {
  const int64_t bytes = piece_bytes(progress.offset);
  const int64_t begin = progress.offset & -geometry_.alignment;
  const int64_t end = (progress.offset + bytes + geometry_.alignment - 1) & -geometry_.alignment;
  if (extent.parts.empty()) {
    extent.offset = begin;
  } else if (progress.round != round_ || begin - (extent.offset + extent.bytes) > geometry_.merge_gap_bytes ||
             end - extent.offset > geometry_.max_read_bytes) {
    return false;
  }
  RowRequest& request = *progress.request;
  try {
    extent.parts.push_back({progress.offset, bytes, request.pieces()[progress.next].target, &request});
  } catch (const std::bad_alloc&) {
    return false;
  }
  extent.bytes = end - extent.offset;
  extent.wanted_end = progress.offset + bytes;
  return true;
}

void Elevator::advance_top() {
  Progress& top = active_.front();
  if (top.unplanned == 0) {
    std::ranges::pop_heap(active_, comes_later);
    return active_.pop_back();
  }
  const std::span pieces = top.request->pieces();
  if (++top.next == std::ssize(pieces)) {
    top.next = 0;
    ++top.round;
  }
  top.offset = pieces[top.next].offset;
  // It sinks to its place. The steps of a scan do not overlap, so theirs stays on top, at the cost of one comparison.
  for (size_t at = 0, child = 1; child < active_.size(); at = child, child = 2 * at + 1) {
    if (child + 1 < active_.size() && comes_later(active_[child], active_[child + 1])) ++child;
    if (!comes_later(active_[at], active_[child])) return;
    std::swap(active_[at], active_[child]);
  }
}

void Elevator::plan_next(Extent& extent) noexcept {
  assert(!empty() && extent.parts.empty() && extent.shares.empty());
  ++extents_;
  for (activate_waiting(); !active_.empty(); advance_top()) {
    Progress& top = active_.front();
    int64_t pieces = top.unplanned;
    if (!top.request->failed()) {
      if (!add_next_piece(extent, top)) return;
      pieces = 1;
      round_ = top.round;
      cursor_ = top.offset;
    }
    if (std::exchange(top.last_extent, extents_) != extents_) {
      top.share = extent.shares.size();
      extent.shares.push_back({top.request, 0});
    }
    extent.shares[top.share].pieces += pieces;
    top.unplanned -= pieces;
  }
}

void Elevator::fail_all(const std::exception_ptr& error) {
  for (const Progress& progress : active_) progress.request->fail(error);
  for (const std::shared_ptr<RowRequest>& request : waiting_) request->fail(error);
}

}  // namespace featcache
