#include "runtime/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/limits.h"
#include "base/numa.h"

namespace featcache {
namespace {

[[noreturn]] void fail_to_share(int64_t bytes, int error) {
  fail<MemoryError>(
      "cannot get {} bytes of shared memory: {}; use a smaller cache, or give the container or the job more memory",
      bytes, errno_text(error));
}

std::shared_ptr<std::byte> map_shared(int file, int64_t bytes) {
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapping == MAP_FAILED) fail_to_share(bytes, errno);
  madvise(mapping, bytes, MADV_DONTFORK);
  madvise(mapping, bytes, MADV_HUGEPAGE);  // Only advice.
  return {static_cast<std::byte*>(mapping), [bytes](std::byte* start) { munmap(start, bytes); }};
}

/// Passing that limit would be a SIGXFSZ.
void require_file_size_allowed(int64_t bytes) {
  if (rlimit limit = {}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(bytes)) {
    fail<MemoryError>(
        "cannot get {} bytes of shared memory: it counts as a file, and those are limited to {} bytes; raise ulimit "
        "-f, "
        "or use a smaller cache",
        bytes, limit.rlim_cur);
  }
}

OwnDescriptor make_memory_file(int64_t bytes, const std::function<void(std::byte*)>& prepare) {
  require_host_memory(bytes, "make a shared cache of");
  require_file_size_allowed(bytes);
  OwnDescriptor file([] { return memfd_create("featcache", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0) fail_to_share(bytes, errno);
  const std::shared_ptr<std::byte> pages = map_shared(file.get(), bytes);
  // Ranks on every node read it. The policy belongs to the file, so it holds for the pages that are taken below.
  if (NumaLayout::of_machine().has_several_nodes()) interleave_over_nodes(pages.get(), bytes, NumaLayout::of_machine());
  // In steps, as a signal undoes the whole of a call.
  constexpr int64_t kStepBytes = int64_t{8} << 20;
  for (int64_t taken = 0; taken < bytes; check_interrupt()) {
    if (fallocate(file.get(), 0, taken, std::min(kStepBytes, bytes - taken)) == 0) {
      taken += kStepBytes;
    } else if (errno != EINTR) {
      fail_to_share(bytes, errno);
    }
  }
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) fail_to_share(bytes, errno);
  prepare(pages.get());
  return file;
}

int64_t size_of_file(int file) {
  struct stat status = {};
  if (fstat(file, &status) != 0) fail<IoError>("cannot find the size of shared memory: {}", errno_text(errno));
  return status.st_size;
}

}  // namespace

SharedMemory::SharedMemory(const std::string& name, int64_t bytes, const std::function<void(std::byte*)>& prepare)
    : file_(name, [&] { return make_memory_file(bytes, prepare); }),
      bytes_(size_of_file(file_.get())),
      pages_(map_shared(file_.get(), bytes_)) {}

}  // namespace featcache
