#pragma once

#include "base/threads.h"
#include "cache/host/slot_search.h"
#include "cache/host/slot_table.h"

namespace featcache {

/// The homes of a batch's ids.
class SlotTable::Homes {
 public:
  /// The ids are packed int64.
  explicit Homes(const Array& ids)
      : ids_(ids.values<int64_t>()), storage_(make_records<Home>(ids.size())), homes_(elements<Home>(storage_)) {}

  /// Works them out for a range of positions, and writes each id's slot or kNoSlot.
  void find(const SlotTable& table, int32_t* slots, int64_t begin, int64_t end) const {
    table.mutex_.assume_held();
    find_slots(table.view_, table.slots_.uses_second_sets(), ids_.data() + begin, end - begin, homes_ + begin,
               slots + begin);
  }
  void find(const SlotTable& table, int32_t* slots) const {
    parallel_for(std::ssize(ids_), kIdsPerTask, [&](int64_t begin, int64_t end) { find(table, slots, begin, end); });
  }
  /// Once all have been worked out.
  template <class Counts>
  void note_shadowed(Ageing& ageing, const Counts& counts) const {
    const int32_t shadowed_sets = ageing.scoring().shadowed_sets;
    for (int64_t position = 0; shadowed_sets > 0 && position < std::ssize(ids_); ++position) {
      if (homes_[position].set < shadowed_sets && counts(position)) ageing.note_shadowed(ids_[position]);
    }
  }
  const Home& operator[](int64_t position) const { return homes_[position]; }

 private:
  std::span<const int64_t> ids_;
  Array storage_;
  Home* homes_;
};

}  // namespace featcache
