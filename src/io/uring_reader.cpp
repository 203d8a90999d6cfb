#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/fail.h"
#include "io/reader.h"
#include "runtime/pages.h"

namespace featcache {
namespace {

[[noreturn]] void refused(int code) {
  const char* cure = "use Linux 5.6 or later, outside sandboxes such as gVisor";
  if (code == EPERM || code == EACCES) {
    cure =
        "allow it in the container's seccomp profile, as Docker's default does not, and set the sysctl "
        "kernel.io_uring_disabled to 0";
  }
  if (code == ENOMEM) cure = "raise ulimit -l, against which some kernels count the ring";
  if (code == EMFILE || code == ENFILE) cure = "raise ulimit -n";
  fail<IoError>("io_uring does not work ({}); {}", errno_text(code), cure);
}

class UringReader final : public Reader {
 public:
  UringReader() {
    for (std::vector<uint64_t>* tags : {&unsubmitted_, &refused_}) tags->reserve(kReadDepth + 1);
    // One entry more is for the wake-up. The completion ring is twice as large, so it cannot overflow.
    // Without COOP_TASKRUN, which older kernels refuse, each completion interrupts the thread.
    int code = io_uring_queue_init(kReadDepth + 1, &ring_, IORING_SETUP_COOP_TASKRUN);
    if (code == -EINVAL) code = io_uring_queue_init(kReadDepth + 1, &ring_, 0);
    if (code < 0) refused(-code);
    io_uring_ring_dontfork(&ring_);
    wake_descriptor_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_descriptor_ < 0) {
      code = errno;
      io_uring_queue_exit(&ring_);
      refused(code);
    }
  }
  UringReader(const UringReader&) = delete;
  UringReader& operator=(const UringReader&) = delete;
  ~UringReader() override {
    io_uring_queue_exit(&ring_);
    close(wake_descriptor_);
  }

  /// Sandboxes may allow the ring and refuse its use.
  void try_a_read(int descriptor) {
    constexpr int64_t kBytes = int64_t{32} << 10;  // Any alignment divides it.
    const std::shared_ptr<std::byte> pages = map_pages(2 * kBytes, InChild::kAbsent);
    push({descriptor, pages.get() + -reinterpret_cast<uintptr_t>(pages.get()) % kBytes, 0, kBytes, 0});
    int code = io_uring_submit(&ring_);
    io_uring_cqe* completion = nullptr;
    while (code >= 0 && (code = io_uring_wait_cqe(&ring_, &completion)) == -EINTR) code = 0;
    if (code >= 0) {
      unsubmitted_.clear();
      code = completion->res;
      io_uring_cqe_seen(&ring_, completion);
    }
    if (code < 0 && code != -EIO) refused(-code);  // A bad block is no fault of the ring's.
  }

  void push(const ReadOp& read) override {
    if (failure_ != 0) {
      refused_.push_back(read.tag);
      return;
    }
    io_uring_sqe* entry = io_uring_get_sqe(&ring_);
    io_uring_prep_read(entry, read.descriptor, read.buffer, read.bytes, read.offset);
    io_uring_sqe_set_data64(entry, read.tag);
    unsubmitted_.push_back(read.tag);
  }

  void wait(std::vector<ReadResult>& results) override {
    if (failure_ != 0 || !submit_and_wait()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    for (const uint64_t tag : refused_) {
      if (tag != kWakeTag) results.push_back({tag, failure_});
    }
    refused_.clear();

    unsigned head = 0;
    unsigned seen = 0;
    io_uring_cqe* completion = nullptr;
    io_uring_for_each_cqe(&ring_, head, completion) {
      ++seen;
      if (completion->user_data != kWakeTag) {
        results.push_back({completion->user_data, completion->res});
        continue;
      }
      eventfd_t wakes = 0;
      eventfd_read(wake_descriptor_, &wakes);
      listening_ = false;
    }
    io_uring_cq_advance(&ring_, seen);
  }

  void wake() override { eventfd_write(wake_descriptor_, 1); }

 private:
  static constexpr uint64_t kWakeTag = uint64_t{1} << 63;

  /// Returns false if the kernel is short of resources, or refuses the ring for good.
  bool submit_and_wait() {
    if (!listening_) {
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);
      io_uring_prep_poll_add(entry, wake_descriptor_, POLLIN);
      io_uring_sqe_set_data64(entry, kWakeTag);
      unsubmitted_.push_back(kWakeTag);
      listening_ = true;
    }
    const int code = io_uring_submit_and_wait(&ring_, 1);
    unsubmitted_.erase(unsubmitted_.begin(), unsubmitted_.end() - io_uring_sq_ready(&ring_));
    if (code >= 0 || code == -EINTR) return true;
    if (code != -EAGAIN && code != -EBUSY) {
      // Reads that the kernel has taken still complete. The others never start, as the ring is not entered again.
      failure_ = code;
      refused_.swap(unsubmitted_);
    }
    return false;
  }

  int failure_ = 0;
  std::vector<uint64_t> unsubmitted_;
  std::vector<uint64_t> refused_;
  int wake_descriptor_ = -1;
  bool listening_ = false;
  io_uring ring_ = {};
};

}  // namespace

void require_working_uring(int descriptor) { UringReader().try_a_read(descriptor); }

std::unique_ptr<Reader> make_uring_reader() { return std::make_unique<UringReader>(); }

}  // namespace featcache
