// The kernels of a GPU cache. Each function queues work on the current device.
//
// All of them but `peek_cuda` must run one after another, on whichever streams: that order is what lets them do without
// locks. DeviceSlotTable keeps it.
#pragma once

#include "cache/cache_layout.h"
#include "featcache/device.h"
#include "runtime/row_map.h"

namespace featcache {

/// Positions in a batch are int32, and the table that finds repeats has up to four entries for each.
inline constexpr int64_t kMaxDeviceBatch = int64_t{1} << 29;

/// What the kernels of one batch count. It starts as zeros.
struct MissCounts {
  /// Distinct ids that are not cached, and further positions that hold one of those ids.
  int32_t misses;
  int32_t repeats;
  /// Warps take the misses in shares.
  int32_t shares_taken;
  int32_t shares_fetched;
};

/// Since the cache was made.
struct CacheTotals {
  /// The ids of look-ups, and of peeks.
  uint64_t looked_up;
  uint64_t peeked;
  uint64_t misses;
};

/// What a cache keeps on the device besides its table. It starts as zeros.
struct CacheState {
  /// Look-ups use them alternately, and each clears the other, so that none needs a memset.
  MissCounts counts[2];
  CacheTotals totals;
  /// A sequence lock, by which `peek_cuda` learns that slots changed under it. The low half is the number of writers at
  /// work, and the high half the number that have finished.
  uint64_t writers;
  /// The last value that went to CacheReport::missing.
  uint32_t missing;
  /// How many have gone to CacheReport::shadowed_keys.
  uint32_t shadowed_keys;
};

inline constexpr uint32_t kShadowedKeysInARing = 4096;

/// What kernels tell the host, in pinned memory.
struct CacheReport {
  /// Whether the last batch that was read in place had a miss. The host looks at it without waiting.
  uint32_t missing;
  CacheTotals totals;
  /// A ring of the keys of `Scoring::shadowed_sets`, each plus one. The host takes them without waiting, and leaves
  /// zeros. If it falls a whole ring behind, some are lost, which only blurs the sample.
  uint64_t shadowed_keys[kShadowedKeysInARing];
};

/// What a cache with write-back knows beyond its rows. A *changed* slot has a newer row than the table, and holds that
/// row's optimiser state too. The state of every other row is in the state's table.
struct DeviceChanges {
  /// For each slot: its key plus one if it is changed, and otherwise 0. Null without write-back.
  uint64_t* keys = nullptr;
  /// Both lie in pinned memory.
  RowMap table;
  RowMap state_table;
  /// `state_bytes` for each slot.
  std::byte* state_slots = nullptr;
  int64_t state_bytes = 0;
};

struct DeviceCache : CacheView {
  CacheState* state = nullptr;
  CacheReport* report = nullptr;
  DeviceChanges changes = {};
};

/// What a cache knows of the batches to come.
struct DeviceUses {
  /// `uses_per_set` for each set, in no order. Null if no batch is to come.
  uint32_t* uses = nullptr;
  /// For each slot, the earliest of its row's uses, or 0. Admission would otherwise search the set's uses for each way.
  /// It is found again when the row is next asked for or announced, so until then it may name a batch that has left.
  uint16_t* next_uses = nullptr;
  uint16_t first_sequence = 0;
  /// A bit for each distance from that sequence number: whether the batch is still to come.
  uint32_t live[kMaxWindow / 32] = {};
};

/// A position whose id is not cached.
struct alignas(16) Miss {
  int64_t id;
  int32_t position;
  /// The position that stands for all of the batch's with this id.
  int32_t first;
};

/// One read or lease.
struct DeviceBatch {
  IdSpan ids;
  int32_t count;
  /// Negative if every id is valid. Any other id gets a row of zeros, and is reported to `bad_id` if that is set.
  int64_t num_rows;
  BadId* bad_id;
  int64_t row_bytes;
  /// A place for each position's row. A read fills them all, and a lease those of the rows that get no slot.
  RowMap out;
  /// Null for a read. For each position of a lease: the address of its row, and its pinned slot or kNoSlot.
  std::byte** addresses;
  int32_t* slots;
  /// `count` entries: the distinct misses from the front, and their repeats from the back.
  Miss* misses;
};

/// A hash table of positions, by which a look-up finds repeated misses. Entries carry the look-up's number, and those
/// with another number are empty, so that the table is never cleared.
struct RepeatFinder {
  uint64_t* entries;
  uint32_t mask;
  /// Never 0. Its lowest bit also chooses among CacheState::counts.
  uint32_t look_up_number;
};

/// Where the rows of a batch's misses come from: pinned memory.
struct MissSource {
  RowMap rows;
  /// If so, the rows are a whole table. Otherwise they are the distinct misses, in order.
  bool by_id = false;
  /// If set, it is not zero for each miss whose row must not be cached, as when it was updated since it was fetched.
  const uint8_t* not_admitted = nullptr;
};

/// Serves the hits, which a read copies at once and a lease pins, and lists the misses.
void look_up_cuda(const DeviceCache& cache, Scoring scoring, const DeviceUses& upcoming, const DeviceBatch& batch,
                  const RepeatFinder& repeats, Stream stream);

/// Serves the misses, and caches those that the policy admits. `counts` are the look-up's.
void fetch_misses_cuda(const DeviceCache& cache, Scoring scoring, const DeviceUses& upcoming, const DeviceBatch& batch,
                       MissCounts* counts, const MissSource& source, Stream stream);

/// For a batch whose misses the host must get first.
struct MissList {
  /// Device memory that keeps the look-up's counts while other batches come and go.
  MissCounts* kept;
  /// Pinned memory for the number of distinct misses, followed by their ids.
  int64_t* on_host;
};
void list_misses_cuda(const DeviceCache& cache, const DeviceBatch& batch, const MissCounts* counts,
                      const MissList& list, Stream stream);

/// Copies every row to the batch's `out`: from its slot if it is cached, and otherwise from `table`, which is pinned
/// memory. It changes no slot and no score, and may run at the same time as any other kernel of the cache.
void peek_cuda(const DeviceCache& cache, const DeviceBatch& batch, const RowMap& table, Stream stream);

/// Notes that the batch with this sequence number will ask for the ids. Uses for which their set has no room are left
/// out.
void add_uses_cuda(const DeviceCache& cache, const DeviceUses& upcoming, const IdSpan& ids, int64_t count,
                   int64_t sequence, Stream stream);

/// One update's memory.
struct DeviceUpdate {
  /// Distinct.
  const int64_t* ids;
  int32_t count;
  /// In pinned memory, row positions[i] of `values` is the new row of ids[i].
  RowMap values;
  IdSpan positions;
  /// Scratch, with an entry per id.
  int32_t* slots;
  uint8_t* must_move;
};

/// Gives each id that is cached its new row: in its own slot or, if that is in use, in another, for which the old one
/// is retired. No slot may be changed.
void update_cuda(const DeviceCache& cache, const DeviceUses& upcoming, const DeviceUpdate& update, Stream stream);

/// Writes every changed slot to the tables. The rows stay cached.
void write_back_cuda(const DeviceCache& cache, Stream stream);

void unpin_cuda(const DeviceCache& cache, const int32_t* slots, int64_t count, Stream stream);
/// Shifts every score and counter to the right.
void shrink_scores_cuda(const DeviceCache& cache, int bits, Stream stream);
/// Writes CacheReport::totals.
void report_totals_cuda(const DeviceCache& cache, Stream stream);

}  // namespace featcache
