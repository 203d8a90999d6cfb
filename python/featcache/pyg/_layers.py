"""One of PyG's convolutions over a whole graph.

Where a layer's messages are its neighbours' rows, `propagate` reduces them in a few passes over the table, and the rest
of the layer works row by row. Any other layer is called on batches of nodes with all of their neighbours.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn.aggr.fused import FusedAggregation

from featcache import errors
from featcache._array import Array
from featcache._caches import HostCache
from featcache._features import Feature, MemoryFeature
from featcache._graphs import Graph
from featcache._loader import Loader
from featcache._sampling import Sampling
from featcache.pyg._passes import Passes, Rows
from featcache.torch._operations import edge_index
from featcache.torch._tensors import as_tensor

#: A node's output depends only on its own row, and on its in-edges and their sources' rows. GCNConv is not among them,
#: as it needs the sources' degrees too.
_LOCAL_LAYERS = (pyg.SAGEConv, pyg.GINConv, pyg.GATConv, pyg.GATv2Conv, pyg.PNAConv, pyg.EdgeConv)
_REDUCTIONS = {
    pyg.SumAggregation: "sum",
    pyg.MeanAggregation: "mean",
    pyg.MaxAggregation: "max",
    pyg.MinAggregation: "min",
}
#: These give a node the same result whichever others are in its batch. Those that pad each node's messages to the
#: largest degree in the batch, such as an LSTM's, do not. Nor do PyG's quantiles, which fail if the batch's first node
#: has no edges, and round positions within the whole batch. The last three only combine others.
_LOCAL_AGGREGATIONS = (
    *_REDUCTIONS,
    pyg.MulAggregation,
    pyg.VarAggregation,
    pyg.StdAggregation,
    pyg.SoftmaxAggregation,
    pyg.PowerMeanAggregation,
    pyg.VariancePreservingAggregation,
    pyg.MultiAggregation,
    pyg.DegreeScalerAggregation,
    FusedAggregation,
)
_EDGES_AT_ONCE = 1 << 18
#: A layer holds about so many rows for each edge of a batch: those of its two ends, its message, and temporaries.
_ROWS_PER_EDGE = 8


@dataclass
class Edges:
    """A graph on the host, and the values of its edges by their numbers."""

    graph: Graph
    weight: Tensor | None
    attr: Tensor | None

    def _view(self, array: Any) -> Any:
        """A tensor would be a copy of a mapped graph."""
        return Array(array, self.graph._ready, self.graph._loans).numpy()

    @cached_property
    def indptr(self) -> Any:
        return self._view(self.graph._native.indptr)

    def pieces(self) -> Iterator[tuple[Any, Any, Any]]:
        """The sources, destinations and weights of the edges, as they are stored."""
        native = self.graph._native
        sources = self._view(native.indices)
        numbers = None if native.edge_ids is None else self._view(native.edge_ids)
        for begin in range(0, self.graph.num_edges, _EDGES_AT_ONCE):
            positions = np.arange(begin, min(begin + _EDGES_AT_ONCE, self.graph.num_edges))
            weights = np.ones(len(positions))
            if self.weight is not None:
                own = positions if numbers is None else numbers[positions]
                weights = self.weight[torch.from_numpy(own).long()].double().numpy()
            yield sources[positions], np.searchsorted(self.indptr, positions, side="right") - 1, weights


def require_local(conv: Any) -> None:
    """Raises unless `layer_rows` gives what the layer gives on the whole graph."""
    name = type(conv).__name__
    if type(conv) not in (*_LOCAL_LAYERS, pyg.GCNConv):
        raise errors.ValueError(
            f"inference does not know what {name} needs of the graph; use one of PyG's stock models"
        )
    if conv.flow != "source_to_target":
        raise errors.ValueError(f"{name} has flow={conv.flow!r}; reverse the graph's edges instead")
    for part in conv.modules():
        if isinstance(part, pyg.Aggregation) and type(part) not in _LOCAL_AGGREGATIONS:
            raise errors.ValueError(
                f"{type(part).__name__} may give a node a result that depends on the others in its batch, so inference "
                "a piece at a time could differ from the whole graph's; aggregate by a sum, mean, maximum or the like"
            )
    if type(conv) is pyg.GCNConv and conv.normalize and _reduction_of(conv) != "sum":
        raise errors.ValueError(f"inference normalises a GCNConv only if it sums, and not with aggr={conv.aggr!r}")


def _reduction_of(conv: Any) -> str | None:
    return _REDUCTIONS.get(type(conv.aggr_module))


def layer_rows(conv: Any, edges: Edges, x: Feature, passes: Passes) -> Rows:
    reduce = _reduction_of(conv)
    if reduce is not None and type(conv) is pyg.GCNConv:
        return _gcn_rows(conv, edges, x, passes, reduce)
    if reduce is not None and type(conv) is pyg.SAGEConv:
        return _sage_rows(conv, edges.graph, x, passes, reduce)
    if reduce is not None and type(conv) is pyg.GINConv:
        reduced = passes.propagate(edges.graph, _as_floats(x, passes), reduce)
        return passes.rows_of(lambda _, own, near: conv.nn(near + (1 + conv.eps) * own), [x, reduced], _width_of(conv))
    return _rows_by_batches(conv, edges, x, passes)


def _width_of(conv: Any) -> int:
    """The most values in a row that the layer makes."""
    return max((parameter.shape[0] for parameter in conv.parameters() if parameter.dim() > 0), default=1)


def _as_floats(x: Feature, passes: Passes) -> Feature:
    return x if "float" in x.dtype else passes.write(passes.rows_of(lambda _, rows: rows, [x], 0))


def _sage_rows(conv: Any, graph: Graph, x: Feature, passes: Passes, reduce: str) -> Rows:
    # A sum or a mean commutes with the weights, and narrower rows take fewer passes, each over fewer bytes.
    weighs_first = reduce in ("sum", "mean") and conv.out_channels < x.row_shape[0]

    def message(_: Tensor, rows: Tensor) -> Tensor:
        rows = conv.lin(rows).relu() if conv.project else rows
        return functional.linear(rows, conv.lin_l.weight) if weighs_first else rows

    def combine(_: Tensor, own: Tensor, near: Tensor) -> Tensor:
        if not weighs_first:
            near = conv.lin_l(near)
        elif conv.lin_l.bias is not None:
            near = near + conv.lin_l.bias
        near = near + conv.lin_r(own) if conv.root_weight else near
        return functional.normalize(near) if conv.normalize else near

    width = _width_of(conv)
    messages = (
        passes.write(passes.rows_of(message, [x], width)) if weighs_first or conv.project else _as_floats(x, passes)
    )
    return passes.rows_of(combine, [x, passes.propagate(graph, messages, reduce)], width)


def _gcn_rows(conv: Any, edges: Edges, x: Feature, passes: Passes, reduce: str) -> Rows:
    """An edge's factor is that of its source times that of its destination, so neither needs a value per edge."""
    factors, added_loops = _gcn_normalisation(conv, edges) if conv.normalize else (None, None)
    weighs_first = reduce not in ("sum", "mean") or conv.out_channels < x.row_shape[0]

    def times(values: Tensor | None, ids: Tensor, rows: Tensor) -> Tensor:
        return rows if values is None else rows * values[ids, None].to(rows)

    def message(ids: Tensor, rows: Tensor) -> Tensor:
        return times(factors, ids, conv.lin(rows) if weighs_first else rows)

    def combine(ids: Tensor, own: Tensor, near: Tensor) -> Tensor:
        near = times(factors, ids, near if added_loops is None else near + times(added_loops, ids, own))
        near = near if weighs_first else conv.lin(near)
        return near if conv.bias is None else near + conv.bias

    messages = passes.write(passes.rows_of(message, [x], conv.out_channels))
    reduced = passes.propagate(edges.graph, messages, reduce, edges.weight)
    return passes.rows_of(combine, [messages, reduced], conv.out_channels)


def _gcn_normalisation(conv: Any, edges: Edges) -> tuple[Tensor, Tensor | None]:
    """For each node, 1 / sqrt(degree), and the weight that its loop has in PyG beyond the graph's own loops.

    PyG replaces a node's loops by one, with the weight of the last. A node without any gets one of weight 1, or of 2
    if the layer is `improved` and the edges have weights.
    """
    count = edges.graph.num_nodes
    degrees, own_loops = np.zeros(count), np.zeros(count)
    loops = np.full(count, 2.0 if conv.improved and edges.weight is not None else 1.0)
    for sources, destinations, weights in edges.pieces():
        np.add.at(degrees, destinations, weights)
        is_loop = sources == destinations
        np.add.at(own_loops, destinations[is_loop], weights[is_loop])
        loops[destinations[is_loop]] = weights[is_loop]
    loops -= own_loops
    if conv.add_self_loops:
        degrees += loops
    factors = torch.from_numpy(degrees).pow_(-0.5)
    return factors.masked_fill_(factors == torch.inf, 0), torch.from_numpy(loops) if conv.add_self_loops else None


def _rows_by_batches(conv: Any, edges: Edges, x: Feature, passes: Passes) -> Rows:
    graph = edges.graph
    row_bytes = max(_width_of(conv), x.row_shape[0]) * max(passes.dtype.itemsize, 4)
    edges_per_batch = passes.memory // 2 // (_ROWS_PER_EDGE * row_bytes)
    keyword, values = ("edge_weight", edges.weight) if edges.attr is None else ("edge_attr", edges.attr)
    # A wide table is read many times over, so the cache gets the other half of the memory.
    cached = x if isinstance(x, MemoryFeature) or x._native.is_cache else HostCache(x, passes.memory // 2, pinned=False)
    loader = Loader(
        graph,
        cached,
        # Hubs often have neighbouring numbers. In a random order, every batch has about as many edges.
        np.arange(graph.num_nodes),
        [-1],
        batch_size=max(edges_per_batch * graph.num_nodes // max(graph.num_edges + graph.num_nodes, 1), 1),
        shuffle=True,
        gather=True,
        batches_in_flight=2,
        sampling=Sampling(edge_ids=values is not None),
    )
    if graph.num_nodes == 0:
        empty = torch.empty(0, x.row_shape[0], dtype=passes.dtype, device=passes.device)
        yield torch.arange(0), conv(empty, torch.empty(2, 0, dtype=torch.int64, device=passes.device))
    for batch in loader:
        seeds = as_tensor(batch.seeds).cpu()
        per_edge = {}
        if values is not None:
            per_edge[keyword] = values[as_tensor(batch.edge_ids[0]).cpu().long()].to(passes.device, passes.dtype)
        rows = as_tensor(batch.features).to(passes.device, passes.dtype)
        yield seeds, conv(rows, edge_index(batch.blocks[0]).to(passes.device), **per_edge)[: len(seeds)]
