#include "io/row_reader.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.h"
#include "base/prefetch.h"
#include "base/trace.h"
#include "runtime/cuda.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

/// Attempts in a row that bring no new block, after which a read counts as failed.
constexpr int kMaxStalls = 1000;
/// A batch may be waiting for rows that were asked for in advance, so those must not starve.
constexpr int kMaxUrgentInARow = 8;
constexpr size_t kPartsAhead = 2;

/// Neither what the disk wrote nor the row's place is in the CPU's cache.
void prefetch_copy(const std::byte* from, const std::byte* to, int64_t bytes) {
  for (int64_t at = 0; at < std::min<int64_t>(bytes, 512); at += 64) {
    prefetch(from + at);
    prefetch(to + at);
  }
}

}  // namespace

RowReader::RowReader(const File& file, int64_t file_bytes, const ReadGeometry& geometry, std::unique_ptr<Reader> reader,
                     DiskCounters& counters)
    : file_(file),
      file_bytes_(file_bytes),
      geometry_(geometry),
      counters_(counters),
      staging_(map_pages(kReadDepth * geometry.max_read_bytes, InChild::kAbsent)),
      reader_(std::move(reader)),
      sweeps_{Sweep(geometry), Sweep(geometry)},
      transfers_(kReadDepth) {
  for (size_t index = kReadDepth; index-- > 0;) idle_.push_back(index);
  thread_ = std::thread([this] {
    cuda::adopt_thread();
    run();
  });
}

RowReader::~RowReader() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  reader_->wake();
  thread_.join();
}

void RowReader::read(std::span<const int64_t> ids, const RowMap& out, Completion done, Need need) {
  if (ids.empty() || geometry_.row_bytes == 0) {
    done(nullptr);
    return;
  }
  if (Trace::is_on()) {
    done = [begin = Trace::now(), rows = std::ssize(ids), need,
            then = std::move(done)](const std::exception_ptr& error) {
      Trace::add({need == Need::kNow ? "read from the disk" : "sweep", begin, Trace::now(), Trace::kNoThread, rows});
      then(error);
    };
  }
  auto request = std::make_shared<RowRequest>(geometry_, ids, out, std::move(done));
  {
    const std::lock_guard lock(mutex_);
    incoming_.emplace_back(std::move(request), need);
  }
  reader_->wake();
}

void RowReader::run() {
  std::vector<ReadResult> results;
  for (;;) {
    if (!take_requests()) {
      for (Sweep& sweep : sweeps_)
        sweep.cancel(std::make_exception_ptr(IoError(file_.path().string() + " was closed")));
      if (idle_.size() == transfers_.size()) return;
    }
    while (!idle_.empty() && plan_next(transfers_[idle_.back()].extent)) {
      push(idle_.back());
      idle_.pop_back();
    }
    results.clear();
    reader_->wait(results);
    for (const ReadResult& result : results) complete(result.tag, result.result);
  }
}

bool RowReader::take_requests() {
  const std::lock_guard lock(mutex_);
  for (auto& [request, need] : incoming_) sweeps_[static_cast<int>(need)].add(std::move(request));
  incoming_.clear();
  return !closing_;
}

bool RowReader::plan_next(Extent& extent) {
  auto& [urgent, later] = sweeps_;
  if (urgent_in_a_row_++ < kMaxUrgentInARow && urgent.plan_next(extent)) return true;
  urgent_in_a_row_ = 0;
  return later.plan_next(extent) || urgent.plan_next(extent);
}

void RowReader::push(size_t index) {
  const Transfer& transfer = transfers_[index];
  const int64_t received = transfer.received;
  counters_.reads.fetch_add(1, std::memory_order_relaxed);
  reader_->push({buffer(index) + received, transfer.extent.offset + received, transfer.extent.bytes - received, index});
}

void RowReader::complete(size_t index, int64_t result) {
  Transfer& transfer = transfers_[index];
  const int64_t bytes = std::max<int64_t>(result, 0);
  const int64_t valid = transfer.received + bytes;
  counters_.bytes.fetch_add(bytes, std::memory_order_relaxed);
  if (transfer.extent.offset + valid >= transfer.extent.wanted_end) {
    deliver(index, valid, nullptr);
    return;
  }
  const int64_t aligned = valid & -geometry_.alignment;
  transfer.stalls = aligned > transfer.received ? 0 : transfer.stalls + 1;
  const bool transient = result > 0 || result == -EAGAIN || result == -EINTR;
  if (transient && transfer.stalls < kMaxStalls) {
    transfer.received = aligned;
    push(index);
  } else {
    deliver(index, valid, explain(transfer, result));
  }
}

std::exception_ptr RowReader::explain(const Transfer& transfer, int64_t result) const {
  return error_of([&] {
    file_.require_size(file_bytes_);
    fail<IoError>("cannot read {} at byte {}: {}", file_.path().string(), transfer.extent.offset + transfer.received,
                  result < 0 ? errno_text(-result) : "the read keeps ending early");
  });
}

void RowReader::deliver(size_t index, int64_t valid_bytes, const std::exception_ptr& error) {
  Transfer& transfer = transfers_[index];
  const std::byte* data = buffer(index);
  const std::vector<Extent::Part>& parts = transfer.extent.parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Extent::Part& part = parts[i];
    if (i + kPartsAhead < parts.size()) {
      const Extent::Part& ahead = parts[i + kPartsAhead];
      prefetch_copy(data + (ahead.offset - transfer.extent.offset), ahead.target, ahead.bytes);
    }
    const int64_t start = part.offset - transfer.extent.offset;
    const bool whole = start + part.bytes <= valid_bytes;
    if (whole) std::memcpy(part.target, data + start, part.bytes);
    part.request->settle(1, whole ? nullptr : error);
  }
  transfer.extent.requests.clear();
  transfer.received = 0;
  transfer.stalls = 0;
  idle_.push_back(index);
}

}  // namespace featcache
