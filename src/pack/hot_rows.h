#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pack/pack_index.h"
#include "table/tier.h"

namespace featcache {

/// How many of a pack's ids name a row. It stops at its largest value.
using UseCount = uint16_t;

/// The caches of a stack that hold hot rows, from the top.
std::vector<Tier*> hot_caches(Tier& top);

/// The most used rows that the first cache has slots for, and the most used of the others for the second.
HotIds choose_hot_ids(Tier& top, std::span<const UseCount> uses);

/// A pack's hot rows, held in the caches as leases. So other readers of the table hit them too. They keep the values
/// that they had at the start. Any thread may call any method.
class HotRows {
 public:
  /// Reads the rows. Another pack's may be in the way: rows that get no slot are kept as copies, up to `copied_bytes`,
  /// and any further ones are taken out of `ids`.
  HotRows(Tier& top, HotIds& ids, int64_t copied_bytes);
  HotRows(const HotRows&) = delete;
  HotRows& operator=(const HotRows&) = delete;
  ~HotRows();

  /// Whether its places are those of these ids.
  [[nodiscard]] bool are(const HotIds& ids) const { return checksums_of(ids) == checksums_; }
  /// By place.
  [[nodiscard]] std::span<std::byte* const> addresses() const { return addresses_; }
  /// The places before this one are the first cache's.
  [[nodiscard]] int64_t rows_in_first_cache() const { return rows_in_first_cache_; }
  /// Says that a device reads some of the rows until then.
  void keep_until(const std::vector<cuda::Event>& events) const;

 private:
  static std::array<uint64_t, kHotCaches> checksums_of(const HotIds& ids);
  /// Returns the addresses of the ids that are left.
  std::vector<std::byte*> hold(Tier& cache, std::vector<int64_t>& ids, int64_t& copied_bytes);

  ProcessMark mark_;
  std::vector<std::shared_ptr<const void>> residence_marks_;
  std::vector<RowLease> pins_;
  std::vector<Array> copies_;
  std::vector<std::byte*> addresses_;
  int64_t rows_in_first_cache_ = 0;
  std::array<uint64_t, kHotCaches> checksums_ = {};
  mutable StreamEnds readers_;
};

}  // namespace featcache
