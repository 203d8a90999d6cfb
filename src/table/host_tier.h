#pragma once

#include <functional>

#include "base/completion.h"
#include "cache/cache_layout.h"
#include "table/tier.h"

namespace featcache {

/// A tier whose results lie on the host, and which can therefore be a cache's fallback.
///
/// The methods that caches call take packed int64 ids that are on the host and in range. Each either throws, or calls
/// `done` exactly once, perhaps before it returns. They do not wait for pending updates: the tier on top has.
class HostTier : public Tier {
 public:
  /// The lease is empty if there is an error.
  using LeaseCompletion = std::function<void(RowLease, const std::exception_ptr&)>;

  /// Throws unless the feature can be the fallback of a `cache`, such as "GpuCache".
  static std::shared_ptr<HostTier> as_fallback(const std::shared_ptr<Feature>& feature, std::string_view cache);

  using Tier::read;
  [[nodiscard]] Array read(const ArrayView& ids, Stream stream = {}) final;
  void read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream = {}) final;
  Future<Array> read_async(Array ids, Stream stream = {}) final;
  [[nodiscard]] RowLease acquire(const ArrayView& ids, Stream stream = {}) final;
  Future<RowLease> acquire_async(Array ids, Stream stream = {}) final;

  /// Row ids[i] goes to out[i]. The map is used until `done` is called, which should own what it refers to.
  virtual void fetch(const Array& ids, const RowMap& out, Completion done) = 0;
  /// The same for rows that nobody waits for yet.
  virtual void fetch_ahead(const Array& ids, const RowMap& out, Completion done) { fetch(ids, out, std::move(done)); }
  /// The lease lies in `where`, which is pageable or pinned memory, or else in pinned memory.
  virtual void lease(const Array& ids, Placement where, LeaseCompletion done);
  /// Whether a cache should fetch the row again, and not wait for another batch that is fetching it. That batch may
  /// take far longer than the row does, or fail for a key that is missing.
  [[nodiscard]] virtual bool is_best_fetched_alone(int64_t /*id*/) const { return false; }
  /// Rows at most this far apart share a read. With 0, nothing is gained by fetching many batches at once.
  [[nodiscard]] virtual int64_t merge_gap_bytes() const { return 0; }
  /// The next `fetch` or `lease` is for what the cache above lacks of that announced batch.
  virtual void arrive(const AnnouncementToken& /*token*/, int64_t /*ids*/) {}
  /// Evenly spaced rows that a device can read in place, with the null pointer as their base if there are none.
  [[nodiscard]] virtual RowMap pinned_rows() const { return {}; }
  /// Calls `queue`, which queues work that reads the `pinned_rows` and returns its end. Updates wait for that work.
  virtual void read_in_place(const std::function<cuda::Event()>& queue) { queue(); }

 protected:
  using Tier::Tier;

  /// `fetch` that blocks, and may therefore use the caller's thread.
  virtual void fetch_now(const Array& ids, const RowMap& out);

 private:
  [[nodiscard]] Array accept(const ArrayView& ids, Stream stream) const;
};

/// The layout of a cache over `fallback`.
CacheLayout plan_cache(const Tier& fallback, Capacity capacity, int32_t max_ways, Policy policy, bool lookahead);

}  // namespace featcache
