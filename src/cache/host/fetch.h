#pragma once

#include <memory>

#include "base/fail.h"
#include "base/threads.h"
#include "cache/host/slot_table.h"

namespace featcache {

/// A claim whose misses are being fetched. It is allocated before the claim is made, so that nothing which follows can
/// fail for lack of memory and leave slots pinned or filling.
class Fetch {
 public:
  explicit Fetch(std::shared_ptr<SlotTable> table) : table_(std::move(table)) {}
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  /// A source that is destroyed may drop its reads. Batches that await these rows hold the slot table, which holds
  /// them, so without an end the cache's memory would never be freed.
  ~Fetch() {
    if (claim && table_) run_unattended([this] { end(error_of([] { fail<IoError>("the table was closed"); })); });
  }

  /// Calls `read` with the ids of the claim's misses, their addresses and a completion, and sees to it that the fetch
  /// ends. `target` gives the address for a position.
  template <class Target, class Read>
  static void start(const std::shared_ptr<Fetch>& fetch, const Target& target, const Read& read) noexcept {
    const Claim& claim = *fetch->claim;
    const int64_t count = claim.misses.size();
    if (count == 0) return fetch->end(nullptr);
    const std::exception_ptr failure = error_of([&] {
      const Array missed = Array::empty({count}, kInt64);
      fetch->targets_ = make_records<std::byte*>(count);
      for (int64_t i = 0; i < count; ++i) {
        elements<int64_t>(missed)[i] = elements<int64_t>(claim.ids)[claim.misses[i]];
        elements<std::byte*>(fetch->targets_)[i] = target(claim.misses[i]);
      }
      read(missed, RowMap::listed(fetch->targets_.data()), [fetch](const std::exception_ptr& error) {
        // The disk's thread must not wait for a look-up, or its queue would run dry.
        const auto end = [fetch, error] { fetch->end(error); };
        fetch->table_->is_busy() ? run_on_worker(end) : end();
      });
    });
    if (failure) fetch->end(failure);
  }

  void end(const std::exception_ptr& error) {
    // The table is let go before anyone hears of the end. `ready` holds it for as long as that is needed.
    SlotTable& table = *table_;
    table_ = nullptr;
    table.filled(claim, error, std::exchange(ready, nullptr));
  }

  std::shared_ptr<Claim> claim;
  /// As `SlotTable::filled` takes it. It must hold the table, and be set before the claim.
  Completion ready;

 private:
  /// Null once the fetch has ended.
  std::shared_ptr<SlotTable> table_;
  Array targets_;
};

}  // namespace featcache
