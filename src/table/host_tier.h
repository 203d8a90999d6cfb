#pragma once

#include <functional>

#include "table/tier.h"

namespace featcache {

/// A tier whose results lie on the host, and which can therefore be a cache's fallback.
///
/// The methods that caches call take requests whose ids are packed int64, on the host and in range. Each either throws,
/// or calls `done` exactly once, perhaps before it returns. Only if the whole stack is destroyed first may `done` be
/// dropped instead. They do not wait for pending updates: the tier on top has.
class HostTier : public Tier {
 public:
  /// The lease must not be used if there is an error. Move it on and keep no copy: a copy that the completing thread
  /// still holds would keep the rows pinned after their user has dropped them.
  using LeaseCompletion = std::function<void(RowLease, const std::exception_ptr&)>;

  /// The bottom of a stack.
  static std::shared_ptr<HostTier> over(std::unique_ptr<HostSource> source);
  /// Throws unless the feature can be the fallback of a `cache`, such as "GpuCache".
  static std::shared_ptr<HostTier> as_fallback(const std::shared_ptr<Feature>& feature, std::string_view cache);

  using Tier::read;
  [[nodiscard]] Array read(const ArrayView& ids, Stream stream = {}) final;
  void read_into(const ArrayView& ids, const MutableArrayView& out, Stream stream = {}) final;

  /// Row ids[i] goes to out[i], as it is stored. The map is used until `done` is called, which should own what it
  /// refers to.
  virtual void fetch(const Request& request, const RowMap& out, Completion done) = 0;
  /// The lease lies in `where`, which is pageable or pinned memory, or else in pinned memory.
  virtual void lease(const Request& request, Placement where, LeaseCompletion done);
  /// Those of the packed int64 ids that this tier would ask its fallback for.
  [[nodiscard]] virtual Array uncached(const Array& ids) { return slice(ids, 0, 0); }
  /// `lease` that blocks, for ids that may have been announced.
  [[nodiscard]] RowLease lease_now(const Array& ids) { return lease_now(identify({ids})); }
  /// For a cache above that had every row of the request. See Request.
  void pass_on_without_ids(const Request& request) noexcept;

  /// The table's, at the bottom of the stack.
  [[nodiscard]] HostSource& source() const { return source_; }

 protected:
  HostTier(HostSource& source, std::unique_ptr<HostSource>&& owner) : Tier(std::move(owner)), source_(source) {}
  HostTier(HostTier& fallback, Placement where, Cache& cache, const char* name)
      : Tier(fallback, where, cache, name), source_(fallback.source_) {}

  /// `fetch` that blocks, and may therefore use the caller's thread.
  virtual void fetch_now(const Request& request, const RowMap& out) = 0;

 private:
  Future<Array> start_read(Request request, Stream stream) final;
  Future<RowLease> start_lease(Request request, Stream stream) final;
  /// The user's request, as caches pass it on.
  [[nodiscard]] Request accept(const Request& request, Stream stream);

  [[nodiscard]] RowLease lease_now(const Request& request);
  /// `fetch` and `fetch_now` of rows as reads deliver them. Quantised rows are leased, and decoded where they lie.
  void deliver(const Request& request, const RowMap& out, Completion done);
  void deliver_now(const Request& request, const RowMap& out);

  HostSource& source_;
};

}  // namespace featcache
