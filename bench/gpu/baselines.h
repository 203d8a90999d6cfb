// What the GPU path is measured against.
#pragma once

#include <functional>

#include "featcache/featcache.h"

namespace featcache::bench {

/// out[i] = table[ids[i]], a thread per 16 bytes. All are packed and on the current device; the ids are int64.
void plain_gather(const Array& table, const Array& ids, const Array& out, Stream stream);

/// One way for cuSPARSE to do a product. `run` queues it, for any arrays with the shapes that it was made for.
struct CusparseProduct {
  const char* algorithm;
  std::function<void(const Array& rows, const Array& out)> run;
};

/// The ways to set `out` to the sum over each node's in-edges, for an int32 graph and float32 rows. Each has done its
/// preprocessing. Throws an Error that says why if cuSPARSE cannot be loaded or started.
std::vector<CusparseProduct> cusparse_products(const Graph& graph, const Array& rows, const Array& out, Stream stream);

}  // namespace featcache::bench
