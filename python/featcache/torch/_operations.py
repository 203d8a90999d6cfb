"""The kernels, with autograd. They run on torch's current stream, and `torch.compile` takes them into its graph."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from featcache._arguments import DTypeLike, dtype_name
from featcache._exchange import Held
from featcache._features import RowLease
from featcache._graphs import Graph, Segments
from featcache.torch import _operators as operators
from featcache.torch._tensors import as_tensor, require_type, torch_dtype

#: Leased rows are constants.
Rows: TypeAlias = Tensor | RowLease


def _structure(held: Held[Any], expected: type) -> tuple[Tensor, tuple[int, ...]]:
    require_type(held, expected)
    return torch.from_numpy(held._handle), held._sizes


def _device_of(held: Held[Any]) -> torch.device:
    return torch.device("cpu" if held.device == "pinned" else held.device)


def _dtype(dtype: DTypeLike) -> torch.dtype | None:
    return dtype if dtype is None or isinstance(dtype, torch.dtype) else torch_dtype(str(dtype_name(dtype)))


def _optional(values: Tensor | None) -> Tensor | None:
    return None if values is None else as_tensor(values)


def _is_trained(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand.requires_grad and torch.is_grad_enabled()


def _rows(rows: Rows, copy_lease: bool = False) -> tuple[Tensor, Tensor | None]:
    """As operators take them. A lease that a gradient reads must be copied, or the loss would hold its slots."""
    if not isinstance(rows, RowLease):
        return as_tensor(rows), None
    # The kernel refuses rows that torch has no dtype for.
    like = torch.empty((), dtype=getattr(torch, rows.dtype, torch.uint8), device=_device_of(rows)).expand(rows.shape)
    lease = torch.from_numpy(rows._handle)
    return (operators.gather(like, lease), None) if copy_lease else (like, lease)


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
    return operators.spmm(
        *_structure(graph, Graph),
        *_rows(rows, _is_trained(weights)),
        _optional(weights),
        str(reduce),
        bool(per_edge),
        _dtype(dtype),
    )


def readout(groups: Segments, rows: Rows, reduce: str = "sum", *, dtype: torch.dtype | None = None) -> Tensor:
    """`featcache.readout`, differentiable by the rows."""
    return operators.readout(*_structure(groups, Segments), *_rows(rows), str(reduce), _dtype(dtype))


def sddmm(graph: Graph, sources: Rows, destinations: Rows) -> Tensor:
    """`featcache.sddmm`, differentiable by both. Floats of two types are promoted, as torch's product does."""
    structure = _structure(graph, Graph)
    left, right = _rows(sources, _is_trained(destinations)), _rows(destinations, _is_trained(sources))
    if left[0].dtype != right[0].dtype and left[0].is_floating_point() and right[0].is_floating_point():
        dtype = torch.promote_types(left[0].dtype, right[0].dtype)
        if right[0].dtype != dtype:
            right = _rows(destinations, copy_lease=True)[0].to(dtype), None
        if dtype != torch.float32:  # The kernel itself widens half sources to that.
            left = _rows(sources, copy_lease=True)[0].to(dtype), None
    return operators.sddmm(*structure, *left, *right)


def edge_softmax(graph: Graph, scores: Tensor) -> Tensor:
    """`featcache.edge_softmax`, differentiable by the scores."""
    return operators.edge_softmax(*_structure(graph, Graph), as_tensor(scores))


def gcn_norm(graph: Graph, weights: Tensor | None = None, *, dtype: torch.dtype | None = None) -> Tensor:
    """`featcache.gcn_norm`, differentiable by the weights."""
    structure, weights, dtype = _structure(graph, Graph), _optional(weights), _dtype(dtype)
    if dtype is None:
        dtype = torch.float32 if weights is None else weights.dtype
    return operators.gcn_norm(*structure, weights, dtype, _device_of(graph))


def sparse_bmm(indices: Tensor, values: Tensor, shape: Sequence[int], dense: Tensor) -> Tensor:
    """`featcache.sparse_bmm`, differentiable by the values and the dense matrices."""
    return operators.sparse_bmm(as_tensor(indices), as_tensor(values), list(shape), as_tensor(dense))


def edge_index(graph: Graph) -> Tensor:
    """The sources and destinations of the edges in the order of their numbers: 2 x E int64, as PyG's layers take."""
    return operators.edge_index(*_structure(graph, Graph), _device_of(graph))
