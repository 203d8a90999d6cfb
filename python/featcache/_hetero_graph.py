"""Graphs with types of nodes and of edges, and with times."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from featcache import _native, errors
from featcache._arguments import DeviceLike, StreamLike, device_name
from featcache._array import Array
from featcache._exchange import ArrayLike, Call, Held
from featcache._graphs import Graph
from featcache._loans import Loans

#: (source, relation, destination).
EdgeType: TypeAlias = tuple[str, str, str]


def checked_edge_type(key: Any) -> EdgeType:
    if not (isinstance(key, tuple) and len(key) == 3 and all(isinstance(name, str) for name in key)):
        raise errors.ValueError(f"{key!r} is not a type of edge; write (source, relation, destination)")
    return key


def time_array(call: Call, times: ArrayLike) -> _native.Array:
    if getattr(getattr(times, "dtype", None), "kind", "") == "M":
        raise errors.ValueError(
            'times must be integers in one unit; convert dates with astype("datetime64[s]").astype(int)'
        )
    return call.ids(times)


class HeteroGraph(Held[_native.HeteroGraph]):
    """An immutable graph of several relations. Each is a `Graph` whose sources and destinations are the nodes of two
    types, each numbered from 0. `num_nodes` is needed for the types that no relation has.

    Times are integers in any one unit: one for each node of a type, or for each edge of a relation by its number. An
    edge counts from the later of its own time and its source's, and without either it is always there. Each node's
    edges are sorted by time, and keep their numbers. The arrays are shared, so they must not change afterwards. A graph
    with one type of node, but with times, is one of these too.
    """

    def __init__(
        self,
        relations: Mapping[EdgeType, Graph],
        num_nodes: Mapping[str, int] | None = None,
        *,
        node_times: Mapping[str, ArrayLike] | None = None,
        edge_times: Mapping[EdgeType, ArrayLike] | None = None,
        stream: StreamLike = None,
    ) -> None:
        node_times, edge_times = node_times or {}, edge_times or {}
        call = Call(stream, *relations.values(), *node_times.values(), *edge_times.values())
        native = _native.HeteroGraph.create(
            [(checked_edge_type(key), call.held(graph, Graph)) for key, graph in relations.items()],
            dict(num_nodes or {}),
            {key: time_array(call, times) for key, times in node_times.items()},
            {checked_edge_type(key): time_array(call, times) for key, times in edge_times.items()},
            call.stream,
        )
        super().__init__(native, call.kind, call.ready(native.device), call.loans)

    @staticmethod
    def _over(native: _native.HeteroGraph, kind: Any, loans: Loans = ()) -> "HeteroGraph":
        """For a native graph that is complete."""
        graph = HeteroGraph.__new__(HeteroGraph)
        Held.__init__(graph, native, kind, _native.Ready(), loans)
        return graph

    def _find_sizes(self) -> tuple[int, ...]:
        return ()

    @property
    def num_nodes(self) -> dict[str, int]:
        """It has every type of node."""
        return self._native.num_nodes

    @property
    def relations(self) -> dict[EdgeType, Graph]:
        """In the order in which they were given."""
        return {key: Graph(graph, self._kind, self._ready, self._loans) for key, graph in self._native.relations}

    @property
    def node_times(self) -> dict[str, ArrayLike]:
        return {key: self._part(times) for key, times in self._native.node_times.items()}

    @property
    def edge_times(self) -> dict[EdgeType, ArrayLike]:
        return {key: self._part(times) for key, times in self._native.edge_times.items()}

    def __getitem__(self, edge_type: EdgeType) -> Graph:
        return self.relations[edge_type]

    def __iter__(self) -> Iterator[EdgeType]:
        return iter(self.relations)

    def to(self, device: DeviceLike, *, stream: StreamLike = None) -> "HeteroGraph":
        """This graph if it lies there already, otherwise a complete copy."""
        call, name = Call(stream, self), device_name(device)
        return self if name == self.device else self._over(self._on(call.stream).to(name, call.stream), self._kind)

    def __reduce__(self) -> tuple[Any, ...]:
        def plain(times: Mapping[Any, _native.Array]) -> dict[Any, Any]:
            return {key: np.asarray(Array(own, self._ready, self._loans)) for key, own in times.items()}

        return _restored, (
            self.relations,
            self.num_nodes,
            plain(self._native.node_times),
            plain(self._native.edge_times),
        )

    def __repr__(self) -> str:
        edges = {":".join(key): graph.num_edges for key, graph in self._native.relations}
        timed = [*self._native.node_times, *map(":".join, self._native.edge_times)]
        return f"featcache.HeteroGraph(nodes={self.num_nodes}, edges={edges}, timed={timed}, device={self.device})"


def _restored(relations: Any, num_nodes: Any, node_times: Any, edge_times: Any) -> HeteroGraph:
    return HeteroGraph(relations, num_nodes, node_times=node_times, edge_times=edge_times)
