#include "graph/grouping.h"

#include <bit>

#include "base/fail.h"
#include "runtime/scan_sort.h"

namespace featcache {
namespace {

constexpr int64_t kKeysPerTask = int64_t{1} << 16;

int bits_for(int64_t bound) { return std::max<int>(std::bit_width(static_cast<uint64_t>(bound - 1)), 1); }

Grouping group_on_device(const Operation& op, const IdSpan& keys, int64_t count, int64_t groups, const Array* values) {
  Grouping result{op.empty({groups + 1}, kInt64), op.empty({count}, id_type_for(count)),
                  values != nullptr ? op.empty({count}, values->dtype()) : Array()};
  if (count == 0) return {op.zeroed(result.offsets), result.order, result.values};
  const int shift = bits_for(count);
  const int bits = shift + bits_for(groups);
  if (bits > 63)
    fail<ValueError>("cannot sort {} edges by {} nodes on a GPU, as their product is over 2^61", count, groups);
  Array words = op.scratch({count}, kInt64);
  op.for_each(count, PackKeys{keys, shift, elements<int64_t>(words)});
  if constexpr (cuda::kBuilt) words = sort_cuda(op, words, shift, bits);
  op.for_each(std::max(groups + 1, count),
              UnpackGroups{{id_span(words), count, shift, elements<int64_t>(result.offsets)},
                           groups,
                           id_sink(result.order),
                           id_sink(result.values),
                           values != nullptr ? id_span(*values) : IdSpan()});
  return result;
}

}  // namespace

IdSummary summarise_ids(const Operation& op, const ArrayView& ids, const IdRange& range, bool find_extent) {
  op.refuse_capture("the host checks its ids");
  const Array record = op.zeroed(op.records<IdSummary>(1));
  op.for_each(ids.size(), SummariseIds{id_span(ids), range.bound, find_extent, elements<IdSummary>(record)});
  const IdSummary summary = op.fetch(elements<IdSummary>(record));
  if (summary.out_of_range.found()) range.reject(op.fetch(id_span(ids), summary.out_of_range.item()));
  return summary;
}

Grouping group_by(const Operation& op, const IdSpan& keys, int64_t count, int64_t groups, const Array* values) {
  if (op.on_device()) return group_on_device(op, keys, count, groups, values);
  Grouping result = group_on_host(keys, count, groups, {}, id_type_for(count));
  if (values != nullptr)
    result.values = gather_ids(op, id_span(*values), id_span(result.order), count, values->dtype());
  return result;
}

// A counting sort. Each thread takes a part of the items, and has a cursor per group. Those of the first part are the
// offsets, and the others take at most two bytes an item.
Grouping group_on_host(const IdSpan& keys, int64_t count, int64_t groups, const IdSpan& values, DType dtype) {
  Grouping result{Array::empty({groups + 1}, kInt64), Array::empty({count}, dtype)};
  const int64_t parts = std::min({int64_t{num_threads()}, count / kKeysPerTask + 1, count / 4 / (groups + 1) + 1});
  const int64_t part_size = ceil_div(count, parts);
  const Array more_cursors = Array::empty({(parts - 1) * groups}, kInt64);
  const auto cursors_of = [&](int64_t part) {
    return part == 0 ? elements<int64_t>(result.offsets) : elements<int64_t>(more_cursors) + (part - 1) * groups;
  };
  parallel_for(parts, 1, [&, keys](int64_t part, int64_t) {
    int64_t* cursors = cursors_of(part);
    std::fill_n(cursors, groups, 0);
    for (int64_t i = part * part_size, end = std::min(count, i + part_size); i < end; ++i) ++cursors[keys[i]];
  });
  for (int64_t group = 0, total = 0; group < groups; ++group) {
    for (int64_t part = 0; part < parts; ++part) cursors_of(part)[group] = total += cursors_of(part)[group];
  }
  cursors_of(0)[groups] = count;
  // Each cursor starts at the end of its items, and walks back to their start.
  parallel_for(parts, 1, [&, keys, values, order = id_sink(result.order)](int64_t part, int64_t) {
    int64_t* cursors = cursors_of(part);
    for (int64_t begin = part * part_size, i = std::min(count, begin + part_size); i-- > begin;)
      order.set(--cursors[keys[i]], values.or_position(i));
  });
  return result;
}

Array group_sorted(const Operation& op, const IdSpan& keys, int64_t count, int64_t groups) {
  Array result = op.empty({groups + 1}, kInt64);
  auto* offsets = elements<int64_t>(result);
  if (op.on_device()) {
    op.for_each(groups + 1, FindGroupStarts{keys, count, 0, offsets});
    return result;
  }
  parallel_for(count + 1, kKeysPerTask, [=](int64_t begin, int64_t end) {
    int64_t group = begin > 0 ? keys[begin - 1] : -1;
    for (int64_t i = begin; i < end; ++i) {
      for (const int64_t key = i < count ? keys[i] : groups; group < key;) offsets[++group] = i;
    }
  });
  return result;
}

int64_t largest_group(const Operation& op, const Array& offsets) {
  const Array size = op.zeroed(op.empty({1}, kInt64));
  op.for_each(offsets.size() - 1, FindLargestGroup{elements<int64_t>(offsets), elements<int64_t>(size)});
  return op.fetch(elements<int64_t>(size));
}

Array gather_ids(const Operation& op, const IdSpan& from, const IdSpan& order, int64_t count, DType dtype) {
  Array result = op.empty({count}, dtype);
  op.for_each(count, GatherIds{from, order, id_sink(result)});
  return result;
}

}  // namespace featcache
