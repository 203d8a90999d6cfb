#pragma once

#include <algorithm>

#include "runtime/memory_account.h"
#include "runtime/pages.h"

namespace featcache {

/// The one large buffer of a job that has a memory limit. Unlike an array of the pool it has exactly its size, and goes
/// back to the system when it is dropped. It is zeroed and page-aligned, and takes memory only as it is written.
class WorkingMemory {
 public:
  explicit WorkingMemory(int64_t bytes)
      : pages_(map_pages(std::max<int64_t>(bytes, 1), InChild::kAbsent)),
        charge_(MemoryUse::kArrays, Placement::cpu(), bytes) {}

  [[nodiscard]] std::byte* data() const { return pages_.get(); }
  [[nodiscard]] int64_t bytes() const { return charge_.bytes(); }

 private:
  std::shared_ptr<std::byte> pages_;
  MemoryCharge charge_;
};

}  // namespace featcache
