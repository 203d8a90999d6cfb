// Asynchronous reads of files. Everything that reaches the disk at speed goes through this interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace featcache {

/// The most reads that one reader has outstanding, and the size of the largest.
inline constexpr int kReadDepth = 128;
inline constexpr int64_t kMaxReadBytes = int64_t{256} << 10;

struct ReadOp {
  int descriptor;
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

  /// The read may not start before the next `wait`. If it throws, the read does not start.
  virtual void push(const ReadOp& read) = 0;
  /// Blocks until a read completes or `wake` is called, and appends the completed reads. It may also return early.
  /// It does not throw if `results` has room for kReadDepth.
  virtual void wait(std::vector<ReadResult>& results) = 0;
  /// Ends the current or the next `wait`. Any thread may call it.
  virtual void wake() = 0;
};

using ReaderFactory = std::function<std::unique_ptr<Reader>()>;

/// Throws an IoError with the reason if the system does not allow io_uring, or a trial read of the file fails.
void require_working_uring(int descriptor);
std::unique_ptr<Reader> make_uring_reader();
/// Blocking reads on a bounded number of threads.
std::unique_ptr<Reader> make_pread_reader();

}  // namespace featcache
