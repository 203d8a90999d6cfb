#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/named_descriptor.h"

namespace featcache {

/// Memory that the processes of one user share under a name. The kernel frees it when the last of them lets go of it or
/// ends, in whatever way.
///
/// It is a memfd, and so is not limited by the size of /dev/shm, of which a container has only 64 MB by default. Its
/// pages are all taken at the start and its size is sealed, so no access can raise SIGBUS. A forked child does not
/// inherit it, and must not destroy this object.
class SharedMemory {
 public:
  /// If no process has that name, it makes `bytes` of zeros, and calls `prepare` before any other sees them. Otherwise
  /// the memory has the size that its maker chose.
  SharedMemory(const std::string& name, int64_t bytes, const std::function<void(std::byte*)>& prepare);

  /// Aligned to a page.
  [[nodiscard]] const std::shared_ptr<std::byte>& pages() const { return pages_; }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  NamedDescriptor file_;
  int64_t bytes_;
  std::shared_ptr<std::byte> pages_;
};

}  // namespace featcache
