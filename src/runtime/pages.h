#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace featcache {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

/// Memory that a device writes into must be absent from a forked child: copy-on-write would corrupt it.
enum class InChild { kCopied, kAbsent };

/// Zeroed, page-aligned anonymous memory, on huge pages if it is large enough and the system has them.
std::shared_ptr<std::byte> map_pages(int64_t bytes, InChild in_child);

}  // namespace featcache
