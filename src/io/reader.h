// Asynchronous reads of one file. Everything that reaches the disk at speed goes through this interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace featcache {

struct ReadOp {
  std::byte* buffer;
  int64_t offset;
  int64_t bytes;
  uint64_t tag;
};

struct ReadResult {
  uint64_t tag;
  /// The bytes read, which may be fewer than were asked for, or a negated errno.
  int64_t result;
};

/// One thread at a time pushes and waits. All reads must have completed before a reader is destroyed.
class Reader {
 public:
  virtual ~Reader() = default;

  /// The read may not start before the next `wait`. No more than the reader's depth may be outstanding.
  virtual void push(const ReadOp& read) = 0;
  /// Blocks until a read completes or `wake` is called, and appends the completed reads. It may also return early.
  virtual void wait(std::vector<ReadResult>& results) = 0;
  /// Ends the current or the next `wait`. Any thread may call it.
  virtual void wake() = 0;
};

/// Throws an IoError with the reason if the system does not allow io_uring, or a trial read fails.
std::unique_ptr<Reader> make_uring_reader(int descriptor, int depth);
/// Blocking reads on a fixed number of threads.
std::unique_ptr<Reader> make_pread_reader(int descriptor);

}  // namespace featcache
