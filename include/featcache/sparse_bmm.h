// Batches of sparse times dense matrices. The rules at the top of spmm.h hold, except that on a device each call waits
// until the indices are checked.
//
// The sparse matrices have the `shape` (B, M, K). `indices` is 3 x nnz, of int32 or int64: each entry's matrix, row and
// column. Entries may be in any order, and repeated ones add up. `values` has the shape (nnz) and any float dtype.
#pragma once

#include "featcache/array.h"

namespace featcache {

/// `dense` is (B, K, N), with evenly spaced rows. The result is (B, M, N), of its dtype.
Array sparse_bmm(const ArrayView& indices, const ArrayView& values, const Shape& shape, const ArrayView& dense,
                 Stream stream = {});
void sparse_bmm_into(const ArrayView& indices, const ArrayView& values, const Shape& shape, const ArrayView& dense,
                     const MutableArrayView& out, Stream stream = {});

/// The gradient by `dense`: the product of the transposed matrices and `grad`.
Array sparse_bmm_dense_grad(const ArrayView& indices, const ArrayView& values, const Shape& shape,
                            const ArrayView& grad, Stream stream = {});
void sparse_bmm_dense_grad_into(const ArrayView& indices, const ArrayView& values, const Shape& shape,
                                const ArrayView& grad, const MutableArrayView& out, Stream stream = {});

/// The gradient by `values`, with the dtype of `grad`.
Array sparse_bmm_values_grad(const ArrayView& indices, const Shape& shape, const ArrayView& dense,
                             const ArrayView& grad, Stream stream = {});
void sparse_bmm_values_grad_into(const ArrayView& indices, const Shape& shape, const ArrayView& dense,
                                 const ArrayView& grad, const MutableArrayView& out, Stream stream = {});

}  // namespace featcache
