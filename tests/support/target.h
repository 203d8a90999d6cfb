// What the tests that run on every device are run on. host_main.cpp and gpu_main.cpp each define it.
#pragma once

#include "support/tables.h"

namespace featcache::test {

/// The CPU, or a GPU.
Placement target();
/// The target's kind of cache.
std::shared_ptr<Feature> make_cache(const std::shared_ptr<Feature>& fallback, Capacity capacity,
                                    Policy policy = Policy::kLfu);

/// One way to serve a table. The layers are listed from the top, such as "host:30%/disk":
///
///     pageable, pinned, device, managed   a MemoryFeature
///     disk, pread, buffered               a DiskFeature: by default, by pread, and through the page cache
///     files, raw, int8 and so on          a DiskFeature of a kind in table_kinds.h, which takes no updates
///     kv                                  a KvFeature
///     host:SIZE, gpu:SIZE                 a cache; with ":lru" after the size, of that policy
///     unpinned:SIZE                       a HostCache in pageable memory
///     back:SIZE, gpuback:SIZE             a HostCache with write-back in batches of a few rows, or such a GpuCache
std::vector<std::string> stacks_under_test();
/// Those over the other kinds of files.
std::vector<std::string> stacks_over_other_files();

/// A copy in CUDA's managed memory.
Array managed_copy(const ArrayView& array);

}  // namespace featcache::test
