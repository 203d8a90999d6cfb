#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>

#include "base/thread_pool.h"
#include "io/reader.h"

namespace featcache {
namespace {

class PreadReader final : public Reader {
 public:
  PreadReader() { completed_.reserve(kReadDepth); }

  void push(const ReadOp& read) override {
    threads_.post([this, read] {
      const ssize_t count = pread(read.descriptor, read.buffer, read.bytes, read.offset);
      const ReadResult result{read.tag, count < 0 ? -errno : count};
      {
        const std::lock_guard lock(mutex_);
        completed_.push_back(result);
      }
      changed_.notify_one();
    });
  }

  void wait(std::vector<ReadResult>& results) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return woken_ || !completed_.empty(); });
    woken_ = false;
    results.insert(results.end(), completed_.begin(), completed_.end());
    completed_.clear();
  }

  void wake() override {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_one();
  }

 private:
  /// They wait for the disk, so their number is the queue depth and has nothing to do with the CPUs.
  static constexpr int kThreads = 32;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<ReadResult> completed_;
  bool woken_ = false;
  ThreadPool threads_{kThreads};  // Last, so that it stops first.
};

}  // namespace

std::unique_ptr<Reader> make_pread_reader() { return std::make_unique<PreadReader>(); }

}  // namespace featcache
