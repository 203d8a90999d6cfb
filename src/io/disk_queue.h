#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "io/disk.h"
#include "io/staging.h"

namespace featcache {

/// A thread that keeps one reader full of a disk's extents, and copies their rows out. Whatever goes wrong on it fails
/// the requests concerned, and it goes on.
class DiskQueue {
 public:
  DiskQueue(Disk& disk, std::unique_ptr<Reader> reader);
  DiskQueue(const DiskQueue&) = delete;
  DiskQueue& operator=(const DiskQueue&) = delete;
  /// No read may be in flight.
  ~DiskQueue();

  /// Makes it ask the disk for extents again. Any thread may call it.
  void wake() { reader_->wake(); }

 private:
  /// It is idle without a file, then planned, and in flight once it has memory to read into.
  /// A read's tag is its transfer's index.
  struct Transfer {
    DiskFile* file = nullptr;
    Extent extent;
    /// Where the disk writes: the buffer, or without one the rows' own memory.
    std::byte* memory = nullptr;
    Staging::Buffer buffer;
    /// Aligned, so that the rest can be asked for from there.
    int64_t received = 0;
    int stalls = 0;
  };

  void run();
  /// Returns whether it stopped for lack of room, and not of extents.
  bool start_reads();
  void push(size_t index);
  void complete(size_t index, int64_t result);
  void finish(size_t index, int64_t valid_bytes, const std::exception_ptr& error);

  Disk& disk_;
  std::unique_ptr<Reader> reader_;
  std::atomic<bool> stopping_ = false;

  // Only the thread uses these.
  Staging staging_;
  std::vector<Transfer> transfers_;
  std::vector<size_t> idle_;
  /// A planned transfer that waits for a buffer.
  std::optional<size_t> planned_;
  std::vector<ReadResult> results_;

  std::thread thread_;
};

}  // namespace featcache
