from collections.abc import Mapping
from typing import Any

import torch
import torch_geometric.data
from torch import Tensor
from torch_geometric.data import EdgeAttr, EdgeLayout

from featcache import errors
from featcache._graphs import Graph
from featcache._hetero_graph import HeteroGraph
from featcache.torch._operations import edge_index
from featcache.torch._tensors import for_torch, id_tensor


def _owners(offsets: Tensor, num_edges: int) -> Tensor:
    if (
        offsets.dim() != 1
        or len(offsets) == 0
        or offsets[0] != 0
        or offsets[-1] != num_edges
        or (offsets.diff() < 0).any()
    ):
        raise errors.ValueError(f"the offsets must ascend from 0 to the number of edges, {num_edges}")
    return torch.repeat_interleave(offsets.diff().long())


def graph_of(edges: Any, attr: EdgeAttr) -> Graph:
    """From the two arrays of any of PyG's layouts. Its edges are numbered in their order."""
    sources, destinations = (id_tensor(part).cpu() for part in edges)
    counts = [0, 0]
    if attr.layout == EdgeLayout.CSR:
        counts[0], sources = len(sources) - 1, _owners(sources, len(destinations)).to(destinations.dtype)
    elif attr.layout == EdgeLayout.CSC:
        counts[1], destinations = len(destinations) - 1, _owners(destinations, len(sources)).to(sources.dtype)
    if sources.dim() != 1 or sources.shape != destinations.shape:
        raise errors.ValueError(
            f"the sources have the shape {tuple(sources.shape)}, but the destinations {tuple(destinations.shape)}"
        )
    pairs = torch.stack([sources, destinations])
    if attr.size is not None:
        counts = list(attr.size)
    elif len(sources) > 0:
        counts = [max(count, int(ids.max()) + 1) for count, ids in zip(counts, pairs, strict=True)]
    if attr.size is None and (attr.edge_type is None or attr.edge_type[0] == attr.edge_type[-1]):
        counts = [max(counts)] * 2
    return Graph.from_pairs(pairs, num_nodes=counts[1], num_sources=counts[0])


class GraphStore(torch_geometric.data.GraphStore):  # type: ignore[misc]
    """PyG's graph store, over a `featcache.Graph`, a `HeteroGraph`, or a dict of graphs by edge type.

    `put_edge_index` adds others. Give it `size` if the last nodes may have no edges.
    """

    def __init__(self, graphs: Graph | HeteroGraph | Mapping[Any, Graph] | None = None) -> None:
        super().__init__()
        self._graphs: dict[tuple[Any, EdgeLayout], Graph] = {}
        #: Those that were put with `is_sorted`, which PyG's temporal sampler asks for.
        self._sorted: set[tuple[Any, EdgeLayout]] = set()
        #: For its times, and the types that have no edges.
        self._typed = graphs if isinstance(graphs, HeteroGraph) else None
        if isinstance(graphs, HeteroGraph):
            graphs = graphs.relations
        elif not isinstance(graphs, Mapping):
            graphs = {} if graphs is None else {None: graphs}
        for edge_type, given in graphs.items():
            graph = for_torch(given, Graph)
            graph = graph.to("cpu") if graph.device.startswith("cuda") else graph
            # PyG numbers edges by their place in the layout.
            self._graphs[edge_type, EdgeLayout.CSC if graph._native.edge_ids is None else EdgeLayout.COO] = graph

    def graphs(self) -> dict[Any, Graph]:
        """By edge type. Of several layouts of a type, the one that was put first numbers the edges."""
        found: dict[Any, Graph] = {}
        for (edge_type, _), graph in self._graphs.items():
            found.setdefault(edge_type, graph)
        return found

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        return [
            EdgeAttr(*key, is_sorted=key in self._sorted, size=(graph.num_sources, graph.num_nodes))
            for key, graph in self._graphs.items()
        ]

    def _put_edge_index(self, edges: Any, attr: EdgeAttr) -> bool:
        key, graph = (attr.edge_type, attr.layout), graph_of(edges, attr)
        self._graphs[key] = graph
        self._sorted.discard(key)
        # Edges that need numbers did not come sorted by destination, whatever was said.
        if attr.is_sorted and graph._native.edge_ids is None:
            self._sorted.add(key)
        return True

    def _get_edge_index(self, attr: EdgeAttr) -> tuple[Tensor, Tensor] | None:
        if (attr.edge_type, attr.layout) not in self._graphs:
            return None
        graph = for_torch(self._graphs[attr.edge_type, attr.layout], Graph)
        # Copies, as the kernels trust the graph's own arrays.
        if attr.layout == EdgeLayout.CSC:
            return graph.indices.to(torch.int64, copy=True), graph.indptr.clone()
        sources, destinations = edge_index(graph)
        if attr.layout == EdgeLayout.CSR:
            sources = torch.searchsorted(sources, torch.arange(graph.num_sources + 1))
        return sources, destinations

    def _remove_edge_index(self, attr: EdgeAttr) -> bool:
        return self._graphs.pop((attr.edge_type, attr.layout), None) is not None
