#include "runtime/sorted_ids.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "runtime/arrays.h"

namespace featcache {

static_assert(sizeof(IdAt) == sizeof(hwy::K64V64) && offsetof(IdAt, id) == offsetof(hwy::K64V64, key));

SortedIds::SortedIds(std::span<const int64_t> ids)
    : storage_(make_records<IdAt>(std::ssize(ids))), entries_(elements<IdAt>(storage_), ids.size()) {
  // Highway 1.0 pads short runs with the largest key, and can return its padding in place of an entry with that key.
  constexpr uint64_t kLargest = ~uint64_t{0};
  size_t front = 0;
  size_t back = ids.size();
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    const auto id = static_cast<uint64_t>(ids[i]);
    entries_[id == kLargest ? --back : front++] = {i, id};
  }
  if (std::ranges::is_sorted(entries_, {}, &IdAt::id)) return;
  hwy::Sorter()(reinterpret_cast<hwy::K64V64*>(entries_.data()), front, hwy::SortAscending());
}

}  // namespace featcache
