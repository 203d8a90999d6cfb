#include "embedding/id_runs.h"

#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <functional>
#include <numeric>

#include "runtime/arrays.h"

namespace featcache {
namespace {

/// Sorts words that hold an id above its position. `unpack` gives the two back.
template <class Word, class Pack, class Unpack>
void find_runs(std::span<const int64_t> batch, const Pack& pack, const Unpack& unpack, IdRuns& runs) {
  const int64_t count = std::ssize(batch);
  const Array storage = make_records<Word>(count);
  auto* words = elements<Word>(storage);
  for (int64_t i = 0; i < count; ++i) words[i] = pack(batch[i], i);
  hwy::Sorter()(words, count, hwy::SortAscending());

  auto* ids = elements<uint64_t>(runs.ids);
  auto* starts = elements<int64_t>(runs.starts);
  auto* positions = elements<int64_t>(runs.positions);
  int64_t distinct = 0;
  uint64_t last = count > 0 ? ~unpack(words[0]).first : 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto [id, position] = unpack(words[i]);
    positions[i] = static_cast<int64_t>(position);
    // Without a branch, which would be guessed wrongly half the time.
    ids[distinct] = id;
    starts[distinct] = i;
    distinct += id != std::exchange(last, id) ? 1 : 0;
  }
  starts[distinct] = count;
  runs.ids = slice(runs.ids, 0, distinct);
}

}  // namespace

IdRuns::IdRuns(const Array& batch)
    : ids(Array::empty({batch.size()}, kInt64)),
      starts(Array::empty({batch.size() + 1}, kInt64)),
      positions(Array::empty({batch.size()}, kInt64)) {
  const std::span<const int64_t> given = batch.values<int64_t>();
  const auto id_bits = std::bit_width(std::reduce(given.begin(), given.end(), uint64_t{0}, std::bit_or<uint64_t>()));
  if (const auto shift = std::bit_width(given.size()); id_bits + shift <= 64) {
    find_runs<uint64_t>(
        given, [shift](uint64_t id, uint64_t position) { return id << shift | position; },
        [shift](uint64_t word) { return std::pair(word >> shift, word & ((uint64_t{1} << shift) - 1)); }, *this);
  } else {
    find_runs<hwy::uint128_t>(
        given, [](uint64_t id, uint64_t position) { return hwy::uint128_t{position, id}; },
        [](hwy::uint128_t word) { return std::pair(word.hi, word.lo); }, *this);
  }
}

}  // namespace featcache
