#include "cache/host/upcoming_uses.h"

#include <algorithm>
#include <cstring>

#include "cache/host/slot_search.h"
#include "runtime/buffer.h"

namespace featcache {

UpcomingUses::UpcomingUses(const CacheLayout& layout)
    : uses_per_set_(layout.uses_per_set), cursors_(layout.sets), next_uses_(layout.slots()) {
  const int64_t bytes = layout.sets * uses_per_set_ * int64_t{sizeof(uint32_t)};
  rings_ = allocate_exact(bytes, Placement::cpu());
  std::memset(rings_.get(), 0, bytes);
}

uint32_t UpcomingUses::distance(const Home& key, LiveBatches live_batches, bool gaps) {
  const std::span uses(uses_of(key.set), uses_per_set_);
  for (;;) {
    const uint32_t nearest = find_next_use(uses, live_batches.first, key.mark);
    const uint32_t use = use_of(key, live_batches.first + nearest);
    if (!gaps || nearest == kMaxWindow || live_batches.is_live(use)) return nearest;
    std::ranges::replace(uses, use, 0U);
  }
}

}  // namespace featcache
