"""The kernels as torch's operators.

A graph or groups come as a handle (see `featcache._handles`) and their `sizes`. Leased rows come as a handle too,
beside a tensor without elements of its own that has their shape, dtype and device. Such a call has no gradients.

A sum or a mean is linear in its rows and in its weights, so `spmm`, `spmm_rows_grad` and `spmm_weights_grad` are each
other's gradients, and so are the three operators of `sparse_bmm`. They can be differentiated any number of times.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from featcache import _operations as kernels
from featcache._handles import named_by
from featcache.torch._library import Gradient, Operator

_GRAPH = "Tensor graph, SymInt[] sizes"
_GROUPS = "Tensor groups, SymInt[] sizes"
_AGGREGATION = "Tensor? weights, str reduce, bool per_edge"
#: Places in a graph's sizes.
_NODES, _SOURCES, _EDGES = range(3)


def _held(handle: Tensor) -> Any:
    return named_by(handle.item())  # type: ignore[arg-type]


def _rows(rows: Tensor, lease: Tensor | None) -> Any:
    return rows if lease is None else _held(lease)


def _with_rows(like: Tensor, count: int, dtype: torch.dtype | None = None) -> Tensor:
    return like.new_empty((count, *like.shape[1:]), dtype=dtype)


def _read_to_pick(call: Any, *others: str) -> Collection[str]:
    """The gradient of a maximum or a minimum must find the row that was picked."""
    return ("rows", *others) if call.reduce in ("max", "min") else others


def _refuse_twice(what: str) -> Tensor:
    raise RuntimeError(f"{what} can be differentiated only once")


def _if_linear(gradient: Gradient) -> Gradient:
    def compute(grad: Tensor, call: Any) -> Tensor:
        return (
            _refuse_twice("a maximum or a minimum") if call.reduce in ("max", "min") else gradient.compute(grad, call)
        )

    return Gradient(compute, gradient.reads)


def _aggregate(call: Any, rows: Tensor, weights: Tensor | None, dtype: torch.dtype | None = None) -> Tensor:
    return spmm(call.graph, call.sizes, rows, None, weights, call.reduce, call.per_edge, dtype)


def _spread(call: Any, rows: Tensor | None, grad: Tensor, weights: Tensor | None) -> Tensor:
    picked = rows if call.reduce in ("max", "min") else None
    return spmm_rows_grad(call.graph, call.sizes, picked, grad, weights, call.reduce, call.per_edge)


def _weigh(call: Any, rows: Tensor, grad: Tensor) -> Tensor:
    return spmm_weights_grad(call.graph, call.sizes, rows, grad, call.weights, call.reduce, call.per_edge)


gather = Operator(
    "gather(Tensor rows, Tensor lease)",
    lambda _, lease: _held(lease).gather(),
    lambda call: call.rows.new_empty(call.rows.shape),
    {},
)

spmm: Operator = Operator(
    f"spmm({_GRAPH}, Tensor rows, Tensor? lease, {_AGGREGATION}, ScalarType? dtype)",
    lambda graph, _, rows, lease, weights, reduce, per_edge, dtype: kernels.spmm(
        _held(graph), _rows(rows, lease), reduce, weights, dtype=dtype, per_edge=per_edge
    ),
    lambda call: _with_rows(call.rows, call.sizes[_NODES], call.dtype),
    {
        "rows": Gradient(
            lambda grad, call: _spread(call, call.rows, grad, call.weights), lambda call: _read_to_pick(call, "weights")
        ),
        "weights": Gradient(lambda grad, call: _weigh(call, call.rows, grad), ("rows", "weights")),
    },
)

spmm_rows_grad: Operator = Operator(
    f"spmm_rows_grad({_GRAPH}, Tensor? rows, Tensor grad, {_AGGREGATION})",
    lambda graph, _, rows, grad, weights, reduce, per_edge: kernels.spmm_rows_grad(
        _held(graph), rows, grad, reduce, weights, per_edge=per_edge
    ),
    lambda call: _with_rows(call.grad, call.sizes[_EDGES if call.per_edge else _SOURCES]),
    {
        "grad": _if_linear(Gradient(lambda outer, call: _aggregate(call, outer, call.weights), ["weights"])),
        "weights": _if_linear(Gradient(lambda outer, call: _weigh(call, outer, call.grad), ["grad", "weights"])),
    },
)

spmm_weights_grad: Operator = Operator(
    f"spmm_weights_grad({_GRAPH}, Tensor rows, Tensor grad, {_AGGREGATION})",
    lambda graph, _, rows, grad, weights, reduce, per_edge: kernels.spmm_weights_grad(
        _held(graph), rows, grad, reduce, weights=weights, per_edge=per_edge
    ),
    lambda call: call.weights.new_empty(call.weights.shape),
    {
        "rows": _if_linear(Gradient(lambda outer, call: _spread(call, None, call.grad, outer), ["grad"])),
        "grad": _if_linear(
            Gradient(lambda outer, call: _aggregate(call, call.rows, outer, call.grad.dtype), ["rows", "grad"])
        ),
    },
)

readout: Operator = Operator(
    f"readout({_GROUPS}, Tensor rows, Tensor? lease, str reduce, ScalarType? dtype)",
    lambda groups, _, rows, lease, reduce, dtype: kernels.readout(
        _held(groups), _rows(rows, lease), reduce, dtype=dtype
    ),
    lambda call: _with_rows(call.rows, call.sizes[0], call.dtype),
    {
        "rows": Gradient(
            lambda grad, call: readout_grad(call.groups, call.sizes, call.rows, grad, call.reduce), _read_to_pick
        )
    },
)

readout_grad: Operator = Operator(
    f"readout_grad({_GROUPS}, Tensor? rows, Tensor grad, str reduce)",
    lambda groups, _, rows, grad, reduce: kernels.readout_grad(_held(groups), rows, grad, reduce),
    lambda call: _with_rows(call.grad, call.sizes[1]),
    {
        "grad": _if_linear(
            Gradient(lambda outer, call: readout(call.groups, call.sizes, outer, None, call.reduce, None))
        )
    },
)

sddmm = Operator(
    f"sddmm({_GRAPH}, Tensor sources, Tensor? source_lease, Tensor destinations, Tensor? destination_lease)",
    lambda graph, _, sources, source_lease, destinations, destination_lease: kernels.sddmm(
        _held(graph), _rows(sources, source_lease), _rows(destinations, destination_lease)
    ),
    lambda call: call.destinations.new_empty((call.sizes[_EDGES], *call.destinations.shape[1:-1])),
    {
        "sources": Gradient(
            lambda grad, call: spmm_rows_grad(call.graph, call.sizes, None, call.destinations, grad, "sum", False),
            ["destinations"],
        ),
        "destinations": Gradient(
            lambda grad, call: spmm(call.graph, call.sizes, call.sources, None, grad, "sum", False, grad.dtype),
            ["sources"],
        ),
    },
)

edge_softmax = Operator(
    f"edge_softmax({_GRAPH}, Tensor scores)",
    lambda graph, _, scores: kernels.edge_softmax(_held(graph), scores),
    lambda call: call.scores.new_empty(call.scores.shape),
    {"scores": Gradient(lambda grad, call: edge_softmax_grad(call.graph, call.sizes, call.result, grad), ["result"])},
)


def _softmax_grad_by_softmax(outer: Tensor, call: Any) -> Tensor:
    """The gradient is softmax * (grad - average(grad)), where an average is weighted by the softmax."""

    def average(values: Tensor) -> Tensor:
        sums = spmm(call.graph, call.sizes, call.softmax * values, None, None, "sum", True, None)
        return spmm_rows_grad(call.graph, call.sizes, None, sums, None, "sum", True)

    result: Tensor = outer * (call.grad - average(call.grad)) - call.grad * average(outer)
    return result


edge_softmax_grad: Operator = Operator(
    f"edge_softmax_grad({_GRAPH}, Tensor softmax, Tensor grad)",
    lambda graph, _, softmax, grad: kernels.edge_softmax_grad(_held(graph), softmax, grad),
    lambda call: call.softmax.new_empty(call.softmax.shape),
    {
        "softmax": Gradient(_softmax_grad_by_softmax, ["softmax", "grad"]),
        "grad": Gradient(
            lambda outer, call: edge_softmax_grad(call.graph, call.sizes, call.softmax, outer), ["softmax"]
        ),
    },
)

gcn_norm = Operator(
    f"gcn_norm({_GRAPH}, Tensor? weights, ScalarType dtype, Device device)",
    lambda graph, _, weights, dtype, _device: kernels.gcn_norm(_held(graph), weights, dtype=dtype),
    lambda call: torch.empty(call.sizes[_EDGES], dtype=call.dtype, device=call.device),
    {"weights": Gradient(lambda grad, call: gcn_norm_grad(call.graph, call.weights, grad), ["weights"])},
)

gcn_norm_grad: Operator = Operator(
    "gcn_norm_grad(Tensor graph, Tensor weights, Tensor grad)",
    lambda graph, weights, grad: kernels.gcn_norm_grad(_held(graph), weights, grad),
    lambda call: call.weights.new_empty(call.weights.shape),
    dict.fromkeys(["weights", "grad"], Gradient(lambda *_: _refuse_twice("gcn_norm"))),
)

sparse_bmm: Operator = Operator(
    "sparse_bmm(Tensor indices, Tensor values, SymInt[] shape, Tensor dense)",
    kernels.sparse_bmm,
    lambda call: call.dense.new_empty((*call.shape[:2], call.dense.shape[2])),
    {
        "values": Gradient(
            lambda grad, call: sparse_bmm_values_grad(call.indices, call.shape, call.dense, grad), ["indices", "dense"]
        ),
        "dense": Gradient(
            lambda grad, call: sparse_bmm_dense_grad(call.indices, call.values, call.shape, grad), ["indices", "values"]
        ),
    },
)

sparse_bmm_dense_grad: Operator = Operator(
    "sparse_bmm_dense_grad(Tensor indices, Tensor values, SymInt[] shape, Tensor grad)",
    kernels.sparse_bmm_dense_grad,
    lambda call: call.grad.new_empty((call.shape[0], call.shape[2], call.grad.shape[2])),
    {
        "values": Gradient(
            lambda outer, call: sparse_bmm_values_grad(call.indices, call.shape, outer, call.grad), ["indices", "grad"]
        ),
        "grad": Gradient(
            lambda outer, call: sparse_bmm(call.indices, call.values, call.shape, outer), ["indices", "values"]
        ),
    },
)

sparse_bmm_values_grad: Operator = Operator(
    "sparse_bmm_values_grad(Tensor indices, SymInt[] shape, Tensor dense, Tensor grad)",
    kernels.sparse_bmm_values_grad,
    lambda call: call.grad.new_empty(call.indices.shape[1]),
    {
        "dense": Gradient(
            lambda outer, call: sparse_bmm_dense_grad(call.indices, outer, call.shape, call.grad), ["indices", "grad"]
        ),
        "grad": Gradient(
            lambda outer, call: sparse_bmm(call.indices, outer, call.shape, call.dense), ["indices", "dense"]
        ),
    },
)


def _edge_index(handle: Tensor, _sizes: list[int], _device: torch.device) -> Tensor:
    graph = _held(handle)
    destinations = torch.repeat_interleave(graph.indptr.diff(), output_size=graph.num_edges)
    stored = torch.stack([graph.indices.long(), destinations])
    numbers = graph.edge_ids
    return stored if numbers is None else torch.empty_like(stored).index_copy_(1, numbers.long(), stored)


edge_index = Operator(
    f"edge_index({_GRAPH}, Device device)",
    _edge_index,
    lambda call: torch.empty((2, call.sizes[_EDGES]), dtype=torch.int64, device=call.device),
    {},
)
