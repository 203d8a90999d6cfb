#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.h"
#include "base/portable.h"
#include "base/process.h"

namespace featcache {

std::shared_ptr<std::byte> map_pages(int64_t bytes, InChild in_child) {
  const int64_t length = round_up(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  const int64_t slack = length >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapping = mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail<MemoryError>("cannot allocate {} bytes of host memory: {}", bytes, errno_text(errno));

  auto* start = static_cast<std::byte*>(mapping);
  if (slack > 0) {
    start += -reinterpret_cast<uintptr_t>(mapping) % kHugePageBytes;
    madvise(start, length, MADV_HUGEPAGE);  // Only advice.
  }
  if (in_child == InChild::kAbsent) madvise(mapping, length + slack, MADV_DONTFORK);
  return {start, [=, mark = ProcessMark()](std::byte*) {
            // In a child, an absent mapping's addresses may belong to something else by now.
            if (in_child == InChild::kCopied || !mark.inherited()) munmap(mapping, length + slack);
          }};
}

}  // namespace featcache
