"""The kernels, with autograd. They run on torch's current stream, and can be differentiated once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from featcache import _operations as kernels
from featcache._features import RowLease
from featcache._graphs import Graph, Segments
from featcache.torch._tensors import as_tensor, for_torch, uncompiled

#: Leased rows are constants.
Rows: TypeAlias = Tensor | RowLease
#: Takes the gradient by the result, then the inputs and the result; those that it does not read may be None.
_Gradient: TypeAlias = Callable[..., Tensor]


class _Kernel(torch.autograd.Function):
    """`gradients` has, for each input, its function and the positions of the values that this reads."""

    @staticmethod
    def forward(
        ctx: Any, kernel: Callable[..., Tensor], gradients: Sequence[tuple[_Gradient, Sequence[int]]], *inputs: Any
    ) -> Tensor:
        result = kernel(*inputs)
        ctx.gradients = [
            rule if wanted else None for rule, wanted in zip(gradients, ctx.needs_input_grad[2:], strict=True)
        ]
        read = {position for rule in ctx.gradients if rule for position in rule[1]}
        kept = [value if position in read else None for position, value in enumerate([*inputs, result])]
        # A lease would keep its slots for as long as the loss is held.
        ctx.save_for_backward(*(for_torch(x, RowLease).gather() if isinstance(x, RowLease) else x for x in kept))
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("featcache's operations can be differentiated only once, so not with create_graph=True")
        values = ctx.saved_tensors
        return None, None, *(rule[0](grad, *values) if rule else None for rule in ctx.gradients)


def _apply(kernel: Callable[..., Tensor], gradients: Sequence[tuple[_Gradient, Sequence[int]]], *inputs: Any) -> Tensor:
    tensors = [value for value in inputs if isinstance(value, Tensor)]
    tracing = getattr(torch.jit, "is_tracing", bool)()
    if tracing or any(unpack_dual(x).tangent is not None for x in tensors):  # type: ignore[no-untyped-call]
        raise RuntimeError("featcache's operations can be neither traced nor differentiated in forward mode")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Kernel.apply(kernel, gradients, *inputs)  # type: ignore[no-any-return]
    return kernel(*inputs)


def _operand(value: Any) -> Any:
    return value if value is None or isinstance(value, RowLease) else as_tensor(value)


def _picks_a_row(reduce: str) -> bool:
    return reduce in ("max", "min")


@uncompiled
def spmm(
    graph: Graph,
    rows: Rows,
    reduce: str = "sum",
    weights: Tensor | None = None,
    *,
    dtype: torch.dtype | None = None,
    per_edge: bool = False,
) -> Tensor:
    """`featcache.spmm`, differentiable by the rows and the weights."""
    graph = for_torch(graph, Graph)
    return _apply(
        lambda x, w: kernels.spmm(graph, x, reduce, w, dtype=dtype, per_edge=per_edge),
        [
            (
                lambda g, x, w, _: kernels.spmm_rows_grad(graph, x, g, reduce, w, per_edge=per_edge),
                [0, 1] if _picks_a_row(reduce) else [1],
            ),
            (lambda g, x, w, _: kernels.spmm_weights_grad(graph, x, g, reduce, weights=w, per_edge=per_edge), [0, 1]),
        ],
        _operand(rows),
        _operand(weights),
    )


@uncompiled
def readout(groups: Segments, rows: Rows, reduce: str = "sum", *, dtype: torch.dtype | None = None) -> Tensor:
    """`featcache.readout`, differentiable by the rows."""
    groups = for_torch(groups, Segments)
    return _apply(
        lambda x: kernels.readout(groups, x, reduce, dtype=dtype),
        [(lambda g, x, _: kernels.readout_grad(groups, x, g, reduce), [0] if _picks_a_row(reduce) else [])],
        _operand(rows),
    )


@uncompiled
def sddmm(graph: Graph, sources: Rows, destinations: Rows) -> Tensor:
    """`featcache.sddmm`, differentiable by both."""
    graph = for_torch(graph, Graph)
    return _apply(
        lambda u, v: kernels.sddmm(graph, u, v),
        [
            (lambda g, u, v, _: kernels.spmm_rows_grad(graph, None, v, "sum", g), [1]),
            (lambda g, u, v, _: kernels.spmm(graph, u, "sum", g, dtype=g.dtype), [0]),
        ],
        _operand(sources),
        _operand(destinations),
    )


@uncompiled
def edge_softmax(graph: Graph, scores: Tensor) -> Tensor:
    """`featcache.edge_softmax`, differentiable by the scores."""
    graph = for_torch(graph, Graph)
    return _apply(
        lambda x: kernels.edge_softmax(graph, x),
        [(lambda g, _, softmax: kernels.edge_softmax_grad(graph, softmax, g), [1])],
        _operand(scores),
    )


@uncompiled
def gcn_norm(graph: Graph, weights: Tensor | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """`featcache.gcn_norm`, differentiable by the weights."""
    graph = for_torch(graph, Graph)
    return _apply(
        lambda w: kernels.gcn_norm(graph, w, dtype=dtype),
        [(lambda g, w, _: kernels.gcn_norm_grad(graph, w, g), [0])],
        _operand(weights),
    )


@uncompiled
def sparse_bmm(indices: Tensor, values: Tensor, shape: Sequence[int], dense: Tensor) -> Tensor:
    """`featcache.sparse_bmm`, differentiable by the values and the dense matrices."""
    sizes = tuple(shape)
    return _apply(
        lambda v, x, i: kernels.sparse_bmm(i, v, sizes, x),
        [
            (lambda g, v, x, i, _: kernels.sparse_bmm_values_grad(i, sizes, x, g), [1, 2]),
            (lambda g, v, x, i, _: kernels.sparse_bmm_dense_grad(i, v, sizes, g), [0, 2]),
            (torch.zeros_like, []),  # Integers never ask for one.
        ],
        as_tensor(values),
        as_tensor(dense),
        as_tensor(indices),
    )


@uncompiled
def edge_index(graph: Graph) -> Tensor:
    """The sources and destinations of the edges in the order of their numbers: 2 x E int64, as PyG's layers take."""
    graph = for_torch(graph, Graph)
    destinations = torch.repeat_interleave(graph.indptr.diff(), output_size=graph.num_edges)
    stored = torch.stack([graph.indices.long(), destinations])
    numbers = graph.edge_ids
    return stored if numbers is None else torch.empty_like(stored).index_copy_(1, numbers.long(), stored)
