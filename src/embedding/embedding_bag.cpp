// Bags are the destinations of a graph, and the rows of their ids its sources, so pooling is an SpMM.
#include "base/fail.h"
#include "embedding/step.h"
#include "graph/graph_access.h"

namespace featcache {

Array embedding_bag(Feature& table, const ArrayView& ids, const ArrayView& offsets, const EmbeddingBagOptions& options,
                    Stream stream) {
  Tier& tier = Tier::of(table);
  Table& shared = tier.table();
  check_id_array(ids, shared.id_range());
  check_id_array(offsets, "offset");
  if (offsets.size() == 0) fail<ValueError>("the offsets must run from 0 to the number of ids");
  const Array indptr = checked_offsets(readable_on_host(offsets, stream), ids.size());
  const Placement where = result_placement(tier.placement());
  SpmmOptions placed{options.reduce, options.weights, options.dtype};
  if (options.weights && result_placement(options.weights->placement()) != where)
    placed.weights = options.weights->to(where, stream);

  if (ArrayRows* rows = !tier.is_cache() && !where.on_device() ? shared.host_source()->array_rows() : nullptr;
      rows != nullptr && has_aligned_rows(rows->array())) {
    shared.require_own_process();
    shared.updates().require_open();
    shared.require_intact();
    const Array sources = checked_ids(ids, shared.id_range(), kInt64, Placement::cpu(), stream);
    shared.updates().wait_for_pending();
    const auto lock = rows->lock_to_read(ids.size());
    return spmm(GraphAccess::make(indptr, sources, table.num_rows(), max_degree(indptr)), rows->array(), placed);
  }

  const Future<RowLease> lease = table.acquire_async(Array::borrow(ids), stream);
  const Operation op("embedding_bag", where, "the table is", stream);
  const auto here = [&](const Array& array) {
    return op.on_device() ? queue_copy(array, where.device, stream) : array;
  };
  const Graph bags = GraphAccess::make(here(indptr), here(all_ids(ids.size(), id_type_for(ids.size()))), ids.size(),
                                       max_degree(indptr));
  // Ids on the host have been checked. Only a wait reports a bad one on a device.
  return spmm(bags, ids.placement().on_device() ? lease.wait() : lease.on(stream), placed, stream);
}

}  // namespace featcache
