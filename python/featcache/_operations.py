"""The kernels. Each runs where its operands lie, and writes into `out` if that is given.

`x_grad` takes the gradient of a loss by the result of `x`, and gives its gradient by an input.
"""

from collections.abc import Sequence

from featcache import _native
from featcache._arguments import DTypeLike, StreamLike, choice, dtype_name
from featcache._exchange import ArrayLike, Call
from featcache._features import RowLease
from featcache._graphs import Graph, Segments


def _rows(call: Call, rows: ArrayLike | RowLease | None) -> _native.Array | _native.RowLease | None:
    return rows._on(call.stream) if isinstance(rows, RowLease) else call.maybe_values(rows)


def _reduce(name: str) -> _native.Reduce:
    return choice(_native.Reduce, name, "reduce")


def spmm(
    graph: Graph,
    rows: ArrayLike | RowLease,
    reduce: str = "sum",
    weights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
    per_edge: bool = False,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The "sum", "mean", "max" or "min" of weights[e] * rows[u] over each node's in-edges e from u; zeros without any.

    Weights have the shape (E,), or (E, H) for rows of (H, ...). `dtype` may be float32 for half-precision rows.
    With `per_edge` there is a row for each edge, and it is weights[e] * rows[e] that is reduced.
    """
    call = Call(stream, graph, rows, weights)
    return call.result(
        _native.spmm(
            call.held(graph, Graph),
            _rows(call, rows),
            _reduce(reduce),
            call.maybe_values(weights),
            dtype_name(dtype),
            per_edge,
            call.output(out),
            call.stream,
        ),
        out,
    )


def spmm_rows_grad(
    graph: Graph,
    rows: ArrayLike | RowLease | None,
    grad: ArrayLike,
    reduce: str = "sum",
    weights: ArrayLike | None = None,
    *,
    per_edge: bool = False,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The gradient of `spmm` by its rows, which may be None for a sum or a mean."""
    call = Call(stream, graph, rows, grad, weights)
    return call.result(
        _native.spmm_rows_grad(
            call.held(graph, Graph),
            _rows(call, rows),
            call.values(grad),
            _reduce(reduce),
            call.maybe_values(weights),
            per_edge,
            call.output(out),
            call.stream,
        ),
        out,
    )


def spmm_weights_grad(
    graph: Graph,
    rows: ArrayLike | RowLease,
    grad: ArrayLike,
    reduce: str = "sum",
    *,
    weights: ArrayLike,
    per_edge: bool = False,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The gradient of `spmm` by its weights."""
    call = Call(stream, graph, rows, grad, weights)
    return call.result(
        _native.spmm_weights_grad(
            call.held(graph, Graph),
            _rows(call, rows),
            call.values(grad),
            _reduce(reduce),
            call.values(weights),
            per_edge,
            call.output(out),
            call.stream,
        ),
        out,
    )


def readout(
    groups: Segments,
    rows: ArrayLike | RowLease,
    reduce: str = "sum",
    *,
    dtype: DTypeLike = None,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The reduction of each group's rows, as `spmm` does it."""
    call = Call(stream, groups, rows)
    return call.result(
        _native.readout(
            call.held(groups, Segments),
            _rows(call, rows),
            _reduce(reduce),
            dtype_name(dtype),
            call.output(out),
            call.stream,
        ),
        out,
    )


def readout_grad(
    groups: Segments,
    rows: ArrayLike | RowLease | None,
    grad: ArrayLike,
    reduce: str = "sum",
    *,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The gradient of `readout` by its rows, which may be None for a sum or a mean."""
    call = Call(stream, groups, rows, grad)
    return call.result(
        _native.readout_grad(
            call.held(groups, Segments),
            _rows(call, rows),
            call.values(grad),
            _reduce(reduce),
            call.output(out),
            call.stream,
        ),
        out,
    )


def sddmm(
    graph: Graph,
    sources: ArrayLike | RowLease,
    destinations: ArrayLike | RowLease,
    *,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The dot product, over the last dimension, of sources[u] and destinations[v] for each edge u -> v."""
    call = Call(stream, graph, sources, destinations)
    return call.result(
        _native.sddmm(
            call.held(graph, Graph), _rows(call, sources), _rows(call, destinations), call.output(out), call.stream
        ),
        out,
    )


def edge_softmax(
    graph: Graph, scores: ArrayLike, *, out: ArrayLike | None = None, stream: StreamLike = None
) -> ArrayLike:
    """The softmax over each node's in-edges, for each column of `scores`."""
    call = Call(stream, graph, scores)
    return call.result(
        _native.edge_softmax(call.held(graph, Graph), call.values(scores), call.output(out), call.stream), out
    )


def edge_softmax_grad(
    graph: Graph, softmax: ArrayLike, grad: ArrayLike, *, out: ArrayLike | None = None, stream: StreamLike = None
) -> ArrayLike:
    """The gradient of `edge_softmax` by the scores, from its result."""
    call = Call(stream, graph, softmax, grad)
    return call.result(
        _native.edge_softmax_grad(
            call.held(graph, Graph), call.values(softmax), call.values(grad), call.output(out), call.stream
        ),
        out,
    )


def gcn_norm(
    graph: Graph,
    weights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """weight / sqrt(out-degree(u) * in-degree(v)) for each edge u -> v. It adds no self loops."""
    call = Call(stream, graph, weights)
    return call.result(
        _native.gcn_norm(
            call.held(graph, Graph), call.maybe_values(weights), dtype_name(dtype), call.output(out), call.stream
        ),
        out,
    )


def gcn_norm_grad(
    graph: Graph, weights: ArrayLike, grad: ArrayLike, *, out: ArrayLike | None = None, stream: StreamLike = None
) -> ArrayLike:
    """The gradient of `gcn_norm` by its weights."""
    call = Call(stream, graph, weights, grad)
    return call.result(
        _native.gcn_norm_grad(
            call.held(graph, Graph), call.values(weights), call.values(grad), call.output(out), call.stream
        ),
        out,
    )


def sparse_bmm(
    indices: ArrayLike,
    values: ArrayLike,
    shape: Sequence[int],
    dense: ArrayLike,
    *,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """Sparse matrices of `shape` (B, M, K) times `dense` (B, K, N). `indices` is 3 x nnz, in any order."""
    call = Call(stream, indices, values, dense)
    return call.result(
        _native.sparse_bmm(
            call.ids(indices), call.values(values), shape, call.packed(dense), call.output(out), call.stream
        ),
        out,
    )


def sparse_bmm_dense_grad(
    indices: ArrayLike,
    values: ArrayLike,
    shape: Sequence[int],
    grad: ArrayLike,
    *,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The gradient of `sparse_bmm` by the dense matrices."""
    call = Call(stream, indices, values, grad)
    return call.result(
        _native.sparse_bmm_dense_grad(
            call.ids(indices), call.values(values), shape, call.packed(grad), call.output(out), call.stream
        ),
        out,
    )


def sparse_bmm_values_grad(
    indices: ArrayLike,
    shape: Sequence[int],
    dense: ArrayLike,
    grad: ArrayLike,
    *,
    out: ArrayLike | None = None,
    stream: StreamLike = None,
) -> ArrayLike:
    """The gradient of `sparse_bmm` by the values."""
    call = Call(stream, indices, dense, grad)
    return call.result(
        _native.sparse_bmm_values_grad(
            call.ids(indices), shape, call.packed(dense), call.packed(grad), call.output(out), call.stream
        ),
        out,
    )


def knn(
    x: ArrayLike,
    y: ArrayLike,
    k: int,
    batch_x: ArrayLike | None = None,
    batch_y: ArrayLike | None = None,
    cosine: bool = False,
    *,
    stream: StreamLike = None,
) -> ArrayLike:
    """2 x E: for each centre in `y` its `k` nearest points in `x`, and that centre. Ties go to the lower index."""
    call = Call(stream, x, y)
    return call.result(
        _native.knn(
            call.values(x), call.values(y), k, call.maybe_ids(batch_x), call.maybe_ids(batch_y), cosine, call.stream
        )
    )


def knn_graph(
    x: ArrayLike,
    k: int,
    batch: ArrayLike | None = None,
    loop: bool = False,
    cosine: bool = False,
    *,
    stream: StreamLike = None,
) -> ArrayLike:
    """`knn` of the points among themselves. With `loop` each is its own first neighbour, and otherwise never one."""
    call = Call(stream, x)
    return call.result(_native.knn_graph(call.values(x), k, call.maybe_ids(batch), loop, cosine, call.stream))
