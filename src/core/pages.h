#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace featcache {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

/// Memory that a device writes into must be absent from a forked child: copy-on-write would corrupt it.
enum class InChild { kCopied, kAbsent };

/// The machine's memory, or the container's limit if that is lower.
int64_t host_memory_limit();
/// For memory that will all be resident. Mapping more than the limit succeeds, and using it gets the process killed.
/// `doing` completes "cannot ... N bytes".
void require_host_memory(int64_t bytes, const char* doing);

/// Zeroed, page-aligned anonymous memory, on huge pages if it is large enough and the system has them.
std::shared_ptr<std::byte> map_pages(int64_t bytes, InChild in_child);

}  // namespace featcache
