#include "storage/write_back/unflushed_rows.h"

#include <algorithm>

#include "base/fail.h"

namespace featcache {
namespace {

constexpr int kSpillThreads = 4;

/// The rows of a read that had left the spill by the time that it got to them. Any thread may add to it.
struct NotSpilled {
  explicit NotSpilled(int64_t most) : rows(most) {}

  std::mutex mutex;
  WantedRows rows;
};

/// `done` keeps the lists alive. It gets any error, so this does not throw.
void read_from(HostSource& table, const WantedRows& wanted, Priority priority, const Completion& done) noexcept {
  if (wanted.size() == 0) return done(nullptr);
  const std::exception_ptr error = error_of([&] {
    table.read(wanted.ids(), wanted.places(), priority, [wanted, done](const auto& failure) { done(failure); });
  });
  if (error) done(error);
}

}  // namespace

UnflushedRows::UnflushedRows(const rocks::Database& table, int64_t id_bound, bool read_only)
    : row_bytes_(table.row_bytes()),
      ids_(id_bound),
      spill_(read_only ? std::nullopt : std::optional(File::open_folder(table.find_folder())), table.name(), row_bytes_,
             id_bound),
      spillers_(shared_threads<UnflushedRows, kSpillThreads>()) {}

std::shared_ptr<RowKeeper> UnflushedRows::keeper() const {
  const Lock lock(mutex_);
  return keeper_;
}

void UnflushedRows::attach(std::shared_ptr<RowKeeper> keeper) {
  keeper->evict_to(this);
  const Lock lock(mutex_);
  keeper_ = std::move(keeper);
}

void UnflushedRows::detach() {
  if (error_of([this] { empty_keeper(/*waits=*/true); })) empty_keeper(/*waits=*/false);
  if (const std::shared_ptr<RowKeeper> cache = keeper()) cache->evict_to(nullptr);
  const Lock lock(mutex_);
  keeper_ = nullptr;
}

void UnflushedRows::take_from_batches(WantedRows& wanted) {
  const Lock lock(mutex_);
  const auto take_from = [&](const RowBatch& batch) {
    wanted.offer_to([&](int64_t id, std::byte* place) {
      const std::byte* row = batch.find(id);
      if (row != nullptr) std::copy_n(row, row_bytes_, place);
      return row != nullptr;
    });
  };
  if (!unsealed_.empty()) take_from(unsealed_.front());
  std::for_each(sealed_.rbegin(), sealed_.rend(), take_from);
}

void UnflushedRows::read(const Array& ids, const RowMap& out, Priority priority, HostSource& table, Completion done) {
  if (is_empty_ && spill_.is_empty()) return table.read(ids, out, priority, std::move(done));
  WantedRows wanted(ids, out);
  if (const std::shared_ptr<RowKeeper> cache = keeper()) cache->serve_changed(wanted);
  take_from_batches(wanted);

  const WantedRows spilled = spill_.take_own(wanted);
  rows_served_ += ids.size() - wanted.size();
  const auto missed = std::make_shared<NotSpilled>(spilled.size());
  const Completion part_done = joined(2, std::move(done));
  const Array spilled_ids = spilled.ids();
  spill_.reader().read(
      spilled_ids.values<int64_t>(), spilled.places(),
      [missed](uint64_t key, std::byte* place) {
        const std::lock_guard lock(missed->mutex);
        missed->rows.add(static_cast<int64_t>(key), place);
      },
      [this, &table, spilled, missed, priority, part_done](const std::exception_ptr& error) {
        rows_served_ -= missed->rows.size();
        error ? part_done(error) : read_from(table, missed->rows, priority, part_done);
      });
  read_from(table, wanted, priority, part_done);
}

void UnflushedRows::reserve(int64_t rows) {
  for (const RowBatch& batch : unsealed_) rows -= batch.room();
  std::list<RowBatch> added;
  for (; rows > 0; rows -= batch_rows_) added.emplace_back(batch_rows_, row_bytes_);
  unsealed_.splice(unsealed_.end(), added);
}

void UnflushedRows::put_reserved(int64_t key, const std::byte* row) noexcept {
  unsealed_.front().put(key, row);
  if (unsealed_.front().room() == 0) seal_open_batch();
}

void UnflushedRows::seal_open_batch() noexcept {
  sealed_.splice(sealed_.end(), unsealed_, unsealed_.begin());
  // If it cannot start, or fails, the next write that needs the room spills the batch itself and gets the error.
  error_of([this] { spillers_.post([this] { error_of([this] { spill_down_to(0); }); }); });
}

void UnflushedRows::accept(const Update& update, int64_t rows_to_put) {
  {
    const Lock lock(mutex_);
    reserve(rows_to_put);
  }
  is_empty_ = false;
  if (update.step != 0) last_step_ = update.step;
  for (const int64_t id : update.ids.values<int64_t>()) {
    if (in_range(id, ids_.bound())) ids_.insert(id);
  }
}

void UnflushedRows::put(int64_t key, const std::byte* row) noexcept {
  const Lock lock(mutex_);
  put_reserved(key, row);
}

bool UnflushedRows::try_put(int64_t key, const std::byte* row) noexcept {
  const Lock lock(mutex_);
  const auto open_a_batch = [this] {
    mutex_.assume_held();
    reserve(1);
  };
  if (unsealed_.empty() && (sealed_.size() > kMostSealed || error_of(open_a_batch))) return false;
  put_reserved(key, row);
  return true;
}

void UnflushedRows::write(Update& update, int64_t batch_bytes) {
  {
    const Lock lock(mutex_);
    batch_rows_ = ceil_div(batch_bytes, row_bytes_ + RowBatch::kExtraBytesPerRow);
  }
  if (const std::shared_ptr<RowKeeper> cache = keeper()) {
    cache->keep(update);
    update.kept_by = cache.get();
    return;
  }
  accept(update, update.size());
  const RowMap rows = rows_of(update.values);
  const auto* position = elements<int64_t>(update.positions);
  for (const int64_t id : update.ids.values<int64_t>()) put(id, rows[*position++]);
}

void UnflushedRows::spill_down_to(size_t most) {
  const auto oldest_if_due = [&]() -> const RowBatch* {
    const Lock lock(mutex_);
    return sealed_.size() > most || spill_failed_ ? &sealed_.front() : nullptr;
  };
  // The lock is let go after each batch, as a thread that waits for it may need no more than that one.
  while (oldest_if_due() != nullptr) {
    const Lock spilling(spill_mutex_);
    const RowBatch* oldest = oldest_if_due();
    if (oldest == nullptr) return;
    const std::exception_ptr error = error_of([&] { spill_.write(oldest->sorted()); });
    const Lock lock(mutex_);
    spill_failed_ = error != nullptr;
    if (error) std::rethrow_exception(error);
    sealed_.pop_front();
  }
}

void UnflushedRows::await_room() { spill_down_to(kMostSealed - 1); }

void UnflushedRows::empty_keeper(bool waits) {
  const std::shared_ptr<RowKeeper> cache = keeper();
  for (int64_t position = 0; cache && !cache->hand_over(position);) {
    if (waits) await_room();
    const Lock lock(mutex_);
    reserve(1);
  }
}

rocks::Changes UnflushedRows::changes() {
  empty_keeper(/*waits=*/true);
  {
    const Lock lock(mutex_);
    if (!unsealed_.empty() && !unsealed_.front().is_empty()) seal_open_batch();
    unsealed_.clear();
  }
  spill_down_to(0);
  return {.rows = std::bind_front(&UnflushedRows::scan_spill, this), .step = last_step_};
}

// Each batch lies in the file in the order of its ids, so these reads run through all batches side by side.
void UnflushedRows::scan_spill(const rocks::VisitRow& visit) {
  constexpr int64_t kPieceBytes = int64_t{8} << 20;
  const int64_t stride = std::max<int64_t>(row_bytes_, 1);
  const Array piece = Array::empty({ceil_div(kPieceBytes, stride + 32), stride}, kUInt8);
  const RowMap rows = rows_of(piece);
  const auto lost = [](uint64_t key, std::byte* /*place*/) { fail<Error>("the unflushed row {} is lost", key); };
  std::vector<int64_t> keys;
  const auto visit_piece = [&] {
    await([&](Completion done) { spill_.reader().read(keys, rows, lost, std::move(done)); });
    for (int64_t i = 0; i < std::ssize(keys); ++i) visit(keys[i], rows[i]);
    keys.clear();
  };
  const auto add = [&](int64_t key) {
    keys.push_back(key);
    if (std::ssize(keys) == piece.shape()[0]) visit_piece();
  };
  ids_.for_each([&](int64_t id) {
    if (spill_.index().is_direct(id)) add(id);
  });
  std::vector<uint64_t> hashed;
  spill_.index().append_hashed_keys(hashed);
  std::ranges::sort(hashed);
  for (const uint64_t key : hashed) add(static_cast<int64_t>(key));
  visit_piece();
}

void UnflushedRows::note_flushed() noexcept {
  if (spill_.index().has_hashed_keys()) return clear();
  ids_.clear();
  last_step_ = 0;
  is_empty_ = true;
}

void UnflushedRows::clear() noexcept {
  if (is_empty_ && spill_.is_empty()) return;
  if (const std::shared_ptr<RowKeeper> cache = keeper()) cache->drop_changed();
  const Lock spilling(spill_mutex_);
  // Older versions go first, so that no read finds one of them when the newer is gone.
  spill_.clear();
  {
    const Lock lock(mutex_);
    sealed_.clear();
    unsealed_.clear();
    spill_failed_ = false;
  }
  ids_.clear();
  last_step_ = 0;
  is_empty_ = true;
}

}  // namespace featcache
