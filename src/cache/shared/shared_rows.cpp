#include "cache/shared/shared_rows.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/checksum.h"
#include "base/fail.h"
#include "base/interrupt.h"
#include "base/prefetch.h"
#include "base/text.h"
#include "base/threads.h"
#include "cache/use_threshold.h"
#include "runtime/arrays.h"
#include "runtime/memory_account.h"

namespace featcache {
namespace {

/// It must change with the layout of the memory, as processes of different releases may meet.
constexpr uint64_t kLayoutVersion = 1;
constexpr int64_t kHeaderBytes = 4096;
constexpr int64_t kIdsPerWord = 64;
/// The rows are chosen once this many uses have been counted for each slot. More would choose better, but until then
/// every read misses. docs/distributed.md has the figures.
constexpr int64_t kCountedUsesPerSlot = 16;

/// Rounded so that the rows after it are aligned as any cache's.
int64_t index_bytes_for(int64_t num_rows) { return round_up(ceil_div(num_rows, kIdsPerWord) * 16, int64_t{256}); }

int64_t slots_in_budget(int64_t budget_bytes, int64_t num_rows, int64_t row_bytes) {
  if (row_bytes == 0) return 0;
  return std::clamp<int64_t>((budget_bytes - index_bytes_for(num_rows)) / row_bytes, 0, num_rows);
}

}  // namespace

struct SharedRows::Header {
  /// Fills in what all processes must agree on.
  Header(const RowFile& file, int64_t budget) : budget_bytes(budget) {
    const Schema& schema = file.info().schema;
    const std::string facts = fmt::format("{} {} {}", file.stamp(), schema.num_rows, schema.row_bytes());
    table = checksum_of(facts.data(), std::ssize(facts));
    if (!file.info().files.empty()) file.info().files.front().string().copy(first_file, sizeof first_file - 1);
  }

  uint64_t version = kLayoutVersion;
  uint64_t table = 0;
  int64_t budget_bytes;
  /// For messages.
  char first_file[1024] = {};

  pthread_mutex_t mutex = {};
  /// Written only under the mutex.
  std::atomic<int64_t> counted_uses = 0;
  std::atomic<bool> is_chosen = false;
  std::atomic<int64_t> ready_rows = 0;
};

/// Takes the header's mutex if that is free, or its holder has died.
class SharedRows::HeaderLock {
 public:
  explicit HeaderLock(Header& header) : mutex_(header.mutex) {
    const int outcome = pthread_mutex_trylock(&mutex_);
    if (outcome == EOWNERDEAD) pthread_mutex_consistent(&mutex_);
    is_held_ = outcome == 0 || outcome == EOWNERDEAD;
  }
  HeaderLock(const HeaderLock&) = delete;
  HeaderLock& operator=(const HeaderLock&) = delete;
  ~HeaderLock() {
    if (is_held_) pthread_mutex_unlock(&mutex_);
  }

  explicit operator bool() const { return is_held_; }

  static void initialize(pthread_mutex_t& mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    const int error = pthread_mutex_init(&mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    if (error != 0) fail<IoError>("cannot make a lock that processes share: {}", errno_text(error));
  }

 private:
  pthread_mutex_t& mutex_;
  bool is_held_;
};

SharedRows::SharedRows(const std::string& name, const RowFile& file, int64_t budget_bytes)
    : num_rows_(file.info().schema.num_rows),
      row_bytes_(file.info().schema.row_bytes()),
      slots_(slots_in_budget(budget_bytes, num_rows_, row_bytes_)),
      counters_(std::min(num_rows_, slots_ * row_bytes_)),
      memory_(name, kHeaderBytes + bytes(),
              [&](std::byte* pages) { HeaderLock::initialize((new (pages) Header(file, budget_bytes))->mutex); }),
      header_(reinterpret_cast<Header*>(memory_.pages().get())) {
  static_assert(sizeof(Header) <= kHeaderBytes && sizeof(IndexWord) == 16);
  require_same(name, Header(file, budget_bytes));
  std::byte* after_header = memory_.pages().get() + kHeaderBytes;
  index_ = {reinterpret_cast<IndexWord*>(after_header),
            static_cast<size_t>(slots_ > 0 ? ceil_div(num_rows_, kIdsPerWord) : 0)};
  rows_ = after_header + index_bytes();
}

void SharedRows::require_same(const std::string& name, const Header& own) const {
  const Header& theirs = *header_;
  if (theirs.version != own.version)
    fail<ValueError>("the shared cache {:?} was made by another release of featcache; choose another name", name);
  if (theirs.table != own.table) {
    fail<ValueError>(
        "the shared cache {:?} holds another table: that of {} as it was when the cache was made; give each table a "
        "name "
        "of its own, or end the processes that still use that one",
        name, printable(theirs.first_file));
  }
  if (theirs.budget_bytes != own.budget_bytes) {
    fail<ValueError>("the shared cache {:?} has a capacity of {} bytes, not {}; give every process the same", name,
                     theirs.budget_bytes, own.budget_bytes);
  }
}

int64_t SharedRows::index_bytes() const { return slots_ > 0 ? index_bytes_for(num_rows_) : 0; }

int64_t SharedRows::bytes() const { return index_bytes() + slots_ * row_bytes_; }

void SharedRows::find(std::span<const int64_t> ids, std::byte** addresses) const {
  constexpr int64_t kIdsPerTask = 16384;
  constexpr int64_t kAhead = 16;
  const int64_t ready = header_->ready_rows.load(std::memory_order_acquire);
  if (ready == 0) {  // The index may be half written.
    std::fill_n(addresses, ids.size(), nullptr);
    return;
  }
  parallel_for(std::ssize(ids), kIdsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      prefetch(&index_[ids[std::min(i + kAhead, end - 1)] / kIdsPerWord]);
      const auto id = static_cast<uint64_t>(ids[i]);
      const IndexWord word = index_[id / kIdsPerWord];
      const uint64_t bit = uint64_t{1} << id % kIdsPerWord;
      const int64_t slot = word.chosen_before + std::popcount(word.chosen & (bit - 1));
      addresses[i] = (word.chosen & bit) != 0 && slot < ready ? rows_ + slot * row_bytes_ : nullptr;
    }
  });
}

Array SharedRows::ready_ids() const { return ids_of_slots(0, header_->ready_rows.load(std::memory_order_acquire)); }

Array SharedRows::ids_of_slots(int64_t first, int64_t count) const {
  Array ids = Array::empty({count}, kInt64);
  if (count == 0) return ids;
  auto word = std::ranges::upper_bound(index_, first, {}, &IndexWord::chosen_before) - 1;
  for (int64_t slot = word->chosen_before; slot < first + count; ++word) {
    for (uint64_t left = word->chosen; left != 0 && slot < first + count; left &= left - 1, ++slot) {
      if (slot >= first)
        elements<int64_t>(ids)[slot - first] = (word - index_.begin()) * kIdsPerWord + std::countr_zero(left);
    }
  }
  return ids;
}

uint8_t& SharedRows::counter_of(int64_t id) const {
  return reinterpret_cast<uint8_t*>(rows_)[id < counters_ ? id : id % counters_];
}

void SharedRows::count(std::span<const int64_t> ids) noexcept {
  if (slots_ == 0 || header_->is_chosen) return;
  const HeaderLock lock(*header_);
  if (!lock || header_->is_chosen) return;
  for (const int64_t id : ids) {
    uint8_t& uses = counter_of(id);
    uses += uses < UINT8_MAX ? 1 : 0;
  }
  header_->counted_uses += std::ssize(ids);
}

bool SharedRows::is_fill_due() const {
  // The fewer rows are left out, the less the choice matters.
  return header_->is_chosen || header_->counted_uses >= kCountedUsesPerSlot * std::min(slots_, num_rows_ - slots_);
}

bool SharedRows::is_filled() const { return header_->ready_rows == slots_; }

void SharedRows::fill(RowFile& file, std::span<const int64_t> wanted, const std::atomic<bool>& stop) {
  const auto goes_on = [&] {
    check_interrupt();
    return !is_filled() && !stop;
  };
  while (goes_on()) {
    if (const HeaderLock lock(*header_); lock) {
      if (!header_->is_chosen) choose(wanted);
      while (goes_on()) read_next_rows(file);
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
}

void SharedRows::choose(std::span<const int64_t> wanted) {
  std::ranges::fill(index_, IndexWord{});
  int64_t room = slots_;
  const auto is_taken = [&](int64_t id) { return (index_[id / kIdsPerWord].chosen >> id % kIdsPerWord & 1) != 0; };
  const auto take = [&](int64_t id) {
    room -= is_taken(id) ? 0 : 1;
    index_[id / kIdsPerWord].chosen |= uint64_t{1} << id % kIdsPerWord;
  };
  for (size_t i = 0; i < wanted.size() && room > 0; ++i) take(wanted[i]);

  std::array<int64_t, UINT8_MAX + 1> rows_by_uses = {};
  for (int64_t id = 0; id < num_rows_; ++id) rows_by_uses[counter_of(id)] += is_taken(id) ? 0 : 1;
  UseThreshold threshold(rows_by_uses, room, /*fewest_uses=*/0);
  for (int64_t id = 0; id < num_rows_ && room > 0; ++id) {
    if (!is_taken(id) && threshold.chooses(counter_of(id))) take(id);
  }

  for (int64_t before = 0; IndexWord & word : index_) {
    word.chosen_before = before;
    before += std::popcount(word.chosen);
  }
  header_->is_chosen = true;
}

void SharedRows::read_next_rows(RowFile& file) {
  constexpr int64_t kBytesAtOnce = int64_t{16} << 20;
  const int64_t first = header_->ready_rows;
  const int64_t count = std::min(ceil_div(kBytesAtOnce, row_bytes_ + allowance::kBookkeepingPerRow), slots_ - first);
  file.read_now(ids_of_slots(first, count), RowMap::strided(rows_ + first * row_bytes_, row_bytes_));
  rows_read_ += count;
  header_->ready_rows.store(first + count, std::memory_order_release);
}

}  // namespace featcache
