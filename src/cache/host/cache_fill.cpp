#include "cache/host/cache_fill.h"

#include <algorithm>
#include <numeric>

#include "cache/host/fetch.h"
#include "io/disk_speed.h"
#include "runtime/memory_account.h"

namespace featcache {
namespace {

constexpr int kRunsAtOnce = 2;
constexpr int64_t kRunBytes = int64_t{8} << 20;

}  // namespace

bool CacheFill::suits(const PlannedTable& table) {
  // The misses of a small file cost little in any case.
  return 4 * table.cache.slots() >= 3 * table.num_rows && table.num_rows * table.cache.row_bytes >= kMinMeasuredBytes;
}

CacheFill::CacheFill(const PlannedTable& table, HostSource& source, std::shared_ptr<SlotTable> slots,
                     std::shared_ptr<HintErrors> hint_errors)
    : table_(table),
      source_(source),
      slots_(std::move(slots)),
      hint_errors_(std::move(hint_errors)),
      misses_to_go_(1 + static_cast<int64_t>(static_cast<double>(table.num_rows * table.cache.row_bytes) / 2 /
                                             table.cost_of_a_read())) {}

void CacheFill::note_misses(int64_t misses) noexcept {
  if (misses_to_go_ <= 0) return;
  if (const int64_t before = misses_to_go_.fetch_sub(misses); before <= 0 || before > misses) return;
  open_runs_ = kRunsAtOnce;
  for (int run = 0; run < kRunsAtOnce; ++run) gate_.run_on_worker([this] { read_next_run(); });
}

void CacheFill::read_next_run() noexcept {
  const int64_t run_rows = ceil_div(kRunBytes, table_.cache.row_bytes + allowance::kBookkeepingPerRow);
  const int64_t first = next_id_.fetch_add(run_rows);
  if (first >= table_.num_rows || slots_->has_residents()) {
    --open_runs_;
    return;
  }
  const std::exception_ptr failure = error_of([&] {
    const Array ids = Array::empty({std::min(run_rows, table_.num_rows - first)}, kInt64);
    std::iota(elements<int64_t>(ids), elements<int64_t>(ids) + ids.size(), first);
    const auto fetch = std::make_shared<Fetch>(slots_);
    fetch->ready = [this, gate = gate_, slots = slots_, errors = hint_errors_,
                    &claim = fetch->claim](const std::exception_ptr& error) {
      errors->add(error);
      slots->release(claim->rows);
      gate.run_on_worker([this] { read_next_run(); });
    };
    fetch->claim = slots_->claim_empty_slots(ids);
    rows_read_ += fetch->claim->misses.size();
    const int32_t* rows = elements<int32_t>(fetch->claim->rows);
    Fetch::start(
        fetch, [&](int64_t position) { return slots_->address(rows[position]); },
        [&](const Array& missed, const RowMap& targets, Completion done) {
          source_.read(missed, targets, Priority::kAhead, std::move(done));
        });
  });
  hint_errors_->add(failure);
  if (failure) --open_runs_;
}

}  // namespace featcache
