#include "io/disk_queue.h"

#include <algorithm>
#include <cassert>
#include <cerrno>

#include "base/fail.h"
#include "base/thread_pool.h"

namespace featcache {
namespace {

/// Attempts in a row that bring no new block, after which a read counts as failed.
constexpr int kMaxStalls = 1000;

std::exception_ptr explain(const DiskFile& file, int64_t offset, int64_t result) {
  return error_of([&] {
    file.file.require_size(file.bytes);
    fail<IoError>("cannot read {} at byte {}: {}", file.file.path().string(), offset,
                  result < 0 ? errno_text(-result) : "the read keeps ending early");
  });
}

}  // namespace

DiskQueue::DiskQueue(Disk& disk, std::unique_ptr<Reader> reader)
    : disk_(disk), reader_(std::move(reader)), transfers_(kReadDepth) {
  for (size_t index = kReadDepth; index-- > 0;) idle_.push_back(index);
  results_.reserve(kReadDepth);
  thread_ = start_thread([this] { run(); });
}

DiskQueue::~DiskQueue() {
  stopping_ = true;
  reader_->wake();
  thread_.join();
  assert(idle_.size() == transfers_.size());
}

void DiskQueue::run() {
  while (!stopping_) {
    if (start_reads()) disk_.share_out();
    results_.clear();
    reader_->wait(results_);
    for (const ReadResult& result : results_) complete(result.tag, result.result);
  }
}

bool DiskQueue::start_reads() {
  for (;;) {
    if (!planned_) {
      if (idle_.empty()) return true;
      Transfer& next = transfers_[idle_.back()];
      next.file = disk_.plan_next(*this, next.extent);
      if (next.file == nullptr) return false;
      planned_ = idle_.back();
      idle_.pop_back();
    }
    const size_t index = *planned_;
    Transfer& transfer = transfers_[index];
    const bool reads = !transfer.extent.parts.empty();
    const int64_t alignment = transfer.file->geometry.alignment;
    transfer.memory = transfer.file->geometry.in_place ? transfer.extent.whole_target(alignment) : nullptr;
    const std::exception_ptr error = error_of([&] {
      if (!reads || transfer.memory != nullptr) return;
      transfer.buffer = staging_.take(transfer.extent.bytes, alignment);
      transfer.memory = transfer.buffer.data;
    });
    if (reads && !error && transfer.memory == nullptr) return true;
    planned_.reset();
    reads && !error ? push(index) : finish(index, 0, error);
  }
}

void DiskQueue::push(size_t index) {
  const Transfer& transfer = transfers_[index];
  const int64_t received = transfer.received;
  transfer.file->counters.reads.fetch_add(1, std::memory_order_relaxed);
  const ReadOp read{transfer.file->file.descriptor(), transfer.memory + received, transfer.extent.offset + received,
                    transfer.extent.bytes - received, index};
  if (const std::exception_ptr error = error_of([&] { reader_->push(read); })) finish(index, received, error);
}

void DiskQueue::complete(size_t index, int64_t result) {
  Transfer& transfer = transfers_[index];
  const DiskFile& file = *transfer.file;
  const int64_t bytes = std::max<int64_t>(result, 0);
  const int64_t valid = transfer.received + bytes;
  file.counters.bytes.fetch_add(bytes, std::memory_order_relaxed);
  if (transfer.extent.offset + valid >= transfer.extent.wanted_end) return finish(index, valid, nullptr);

  const int64_t aligned = valid & -file.geometry.alignment;
  transfer.stalls = aligned > transfer.received ? 0 : transfer.stalls + 1;
  const bool transient = result > 0 || result == -EAGAIN || result == -EINTR;
  if (transient && transfer.stalls < kMaxStalls) {
    transfer.received = aligned;
    push(index);
  } else {
    finish(index, valid, explain(file, transfer.extent.offset + transfer.received, result));
  }
}

void DiskQueue::finish(size_t index, int64_t valid_bytes, const std::exception_ptr& error) {
  Transfer& transfer = transfers_[index];
  if (transfer.buffer.data != nullptr) {
    transfer.extent.copy_parts(transfer.buffer.data, valid_bytes);
    staging_.give_back(std::exchange(transfer.buffer, {}));
  }
  transfer.extent.settle(valid_bytes, error);
  transfer.received = 0;
  transfer.stalls = 0;
  idle_.push_back(index);
  disk_.settled(*std::exchange(transfer.file, nullptr));
}

}  // namespace featcache
