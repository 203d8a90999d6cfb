"""Graphs, and batches of them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from featcache import _native
from featcache._arguments import DeviceLike, StreamLike, device_name
from featcache._array import Array
from featcache._exchange import ArrayLike, Call, Held


class Graph(Held[_native.Graph]):
    """An immutable graph, stored by destination. An edge carries a message from its source to its destination.

    Edges are numbered in the order in which they were given, and every array with a row per edge is in that order.
    """

    @staticmethod
    def from_edges(
        src: ArrayLike, dst: ArrayLike, num_nodes: int | None = None, *, stream: StreamLike = None
    ) -> "Graph":
        """`num_nodes` defaults to the largest id plus one. The graph lies where `src` does."""
        call = Call(stream, src, dst)
        return _made(call, _native.Graph.from_edges(call.ids(src), call.ids(dst), num_nodes, call.stream))

    @staticmethod
    def from_pairs(
        pairs: ArrayLike, num_nodes: int | None = None, num_sources: int | None = None, *, stream: StreamLike = None
    ) -> "Graph":
        """From 2 x E sources and destinations, as PyG's edge_index or the result of `knn`."""
        call = Call(stream, pairs)
        return _made(call, _native.Graph.from_pairs(call.ids(pairs), num_nodes, num_sources, call.stream))

    @staticmethod
    def from_csc(
        indptr: ArrayLike,
        indices: ArrayLike,
        num_sources: int | None = None,
        edge_ids: ArrayLike | None = None,
        *,
        stream: StreamLike = None,
    ) -> "Graph":
        """Checks the arrays, then shares them where it can: they must not change afterwards."""
        call = Call(stream, indptr, indices)
        native = _native.Graph.from_csc(
            call.ids(indptr), call.ids(indices), num_sources, call.maybe_ids(edge_ids), call.stream
        )
        return Graph(native, call.kind, call.ready(native.device), call.loans)

    def _find_sizes(self) -> tuple[int, ...]:
        return self._native.num_nodes, self._native.num_sources, self._native.num_edges

    @property
    def num_nodes(self) -> int:
        """The number of destinations."""
        return self._sizes[0]

    @property
    def num_sources(self) -> int:
        return self._sizes[1]

    @property
    def num_edges(self) -> int:
        return self._sizes[2]

    @property
    def indptr(self) -> ArrayLike:
        """The sources of the edges into node v are indices[indptr[v]:indptr[v + 1]]."""
        return self._part(self._native.indptr)

    @property
    def indices(self) -> ArrayLike:
        return self._part(self._native.indices)

    @property
    def edge_ids(self) -> ArrayLike | None:
        """The number of the edge at each position of `indices`, or None if that is the position."""
        ids = self._native.edge_ids
        return None if ids is None else self._part(ids)

    def to(self, device: DeviceLike, *, stream: StreamLike = None) -> "Graph":
        """This graph if it lies there already, otherwise a complete copy."""
        call, name = Call(stream, self), device_name(device)
        return (
            self
            if name == self.device
            else Graph(self._on(call.stream).to(name, call.stream), self._kind, _native.Ready())
        )

    def without_edge_ids(self) -> "Graph":
        """The same edges, numbered as they are stored."""
        return Graph(self._native.without_edge_ids(), self._kind, self._ready, self._loans)

    def __reduce__(self) -> tuple[Any, ...]:
        def plain(array: _native.Array | None) -> Any:
            return None if array is None else np.asarray(Array(array, self._ready, self._loans))

        graph = self._native
        arrays = plain(graph.indptr), plain(graph.indices), graph.num_sources, plain(graph.edge_ids)
        return Graph.from_csc, arrays, {"_kind": self._kind}

    def __repr__(self) -> str:
        return f"featcache.Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device={self.device})"


def _made(call: Call, native: _native.Graph) -> Graph:
    return Graph(native, call.kind, call.ready(native.device))


class Segments(Held[_native.Segments]):
    """A division of rows into consecutive groups, such as the nodes of each graph in a batch."""

    @staticmethod
    def from_ids(ids: ArrayLike, count: int | None = None, *, stream: StreamLike = None) -> "Segments":
        """From each row's group, ascending, as PyG's `batch`. `count` defaults to the last id plus one."""
        call = Call(stream, ids)
        native = _native.Segments.from_ids(call.ids(ids), count, call.stream)
        return Segments(native, call.kind, call.ready(native.device))

    def _find_sizes(self) -> tuple[int, ...]:
        return self._native.count, self._native.ids.shape[0]

    @property
    def count(self) -> int:
        return self._sizes[0]

    @property
    def num_rows(self) -> int:
        return self._sizes[1]

    @property
    def offsets(self) -> ArrayLike:
        """Group g has the rows offsets[g]:offsets[g + 1]."""
        return self._part(self._native.offsets)

    @property
    def ids(self) -> ArrayLike:
        return self._part(self._native.ids)

    def to(self, device: DeviceLike, *, stream: StreamLike = None) -> "Segments":
        call, name = Call(stream, self), device_name(device)
        return (
            self
            if name == self.device
            else Segments(self._on(call.stream).to(name, call.stream), self._kind, _native.Ready())
        )


class GraphBatch(NamedTuple):
    graph: Graph
    #: The nodes of each graph.
    nodes: Segments


def batch_graphs(graphs: Iterable[Graph], *, stream: StreamLike = None) -> GraphBatch:
    """One graph in which the nodes and the edges of each are numbered after those of the graphs before it."""
    parts = list(graphs)
    call = Call(stream, *parts)
    graph, nodes = _native.batch_graphs([call.held(part, Graph) for part in parts], call.stream)
    return GraphBatch(_made(call, graph), Segments(nodes, call.kind, call.ready(nodes.device)))


def add_self_loops(graph: Graph, *, only_missing: bool = False, stream: StreamLike = None) -> Graph:
    """The graph with an edge v -> v for each node, or each that lacks one. They are numbered after the other edges."""
    call = Call(stream, graph)
    return _made(call, _native.add_self_loops(call.held(graph, Graph), only_missing, call.stream))


def nodes_by_degree(graph: Graph, count: int, *, stream: StreamLike = None) -> ArrayLike:
    """The `count` sources with the most out-edges, the most first: a list for `Feature.warm_up`."""
    call = Call(stream, graph)
    return call.result(_native.nodes_by_degree(call.held(graph, Graph), count, call.stream))
