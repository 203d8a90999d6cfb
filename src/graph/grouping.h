// Checking keys, and sorting items by them, wherever an operation runs.
#pragma once

#include "graph/graph_steps.h"
#include "runtime/ids.h"
#include "runtime/operation.h"

namespace featcache {

/// Waits for one pass over the ids. Throws for the first that is out of range.
IdSummary summarise_ids(const Operation& op, const ArrayView& ids, const IdRange& range, bool find_extent);

struct Grouping {
  /// int64, one more than there are groups.
  Array offsets;
  /// The items by key, and in their own order within each.
  Array order;
  /// If values were given: that of each item in `order`.
  Array values = {};
};

/// The keys are below `groups`. `values`, if not null, are packed ids, one for each item.
Grouping group_by(const Operation& op, const IdSpan& keys, int64_t count, int64_t groups,
                  const Array* values = nullptr);
/// On the host, with values[item], as `dtype`, in place of each item.
Grouping group_on_host(const IdSpan& keys, int64_t count, int64_t groups, const IdSpan& values, DType dtype);
/// The offsets for keys that ascend already.
Array group_sorted(const Operation& op, const IdSpan& keys, int64_t count, int64_t groups);

/// It waits.
int64_t largest_group(const Operation& op, const Array& offsets);

/// from[order[i]] for each i below `count`, packed.
Array gather_ids(const Operation& op, const IdSpan& from, const IdSpan& order, int64_t count, DType dtype);

}  // namespace featcache
