"""The samples of a `HeteroGraph`, and its arguments in the forms that the native half takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from featcache import _native, errors
from featcache._arguments import choice
from featcache._exchange import ArrayLike, Call, present
from featcache._graphs import Graph
from featcache._hetero_graph import EdgeType, HeteroGraph, checked_edge_type, time_array
from featcache._masks import chosen_ids
from featcache._summary import summary

#: By type: nodes, a mask of nodes, or 2 x P edges.
TypedSeeds: TypeAlias = Mapping[Any, ArrayLike]
#: A count for each hop: for every relation, or by relation.
Fanouts: TypeAlias = Sequence[int] | Mapping[EdgeType, Sequence[int]]


@dataclass(eq=False, repr=False)
class HeteroSample:
    """As `Sample`, by type. Each dict has every type of the graph, and is empty there if nothing was sampled."""

    seeds: dict[str, ArrayLike]
    input_nodes: dict[str, ArrayLike]
    #: blocks[0] is the input layer. A block's sources and its destinations are prefixes of their types' input nodes.
    blocks: list[dict[EdgeType, Graph]]
    edge_ids: list[dict[EdgeType, ArrayLike]]
    #: For seed edges: positions in the `seeds` of the sources' type, and in those of the destinations'.
    pairs: ArrayLike | None
    #: Only in a disjoint sample: for each input node, the number of the seed whose subgraph it is in.
    subgraphs: dict[str, ArrayLike]

    __repr__ = summary


def typed_parts(call: Call, native: _native.HeteroSample, ready: _native.Ready) -> list[Any]:
    def presented(arrays: Mapping[Any, _native.Array]) -> dict[Any, ArrayLike]:
        return {key: present(array, call.kind, ready) for key, array in arrays.items()}

    return [
        presented(native.seeds),
        presented(native.input_nodes),
        [{key: Graph(block, call.kind, ready) for key, block in layer.items()} for layer in native.blocks],
        [*map(presented, native.edge_ids)],
        present(native.pairs, call.kind, ready) if len(native.pairs.shape) == 2 else None,
        presented(native.subgraphs),
    ]


def seed_arrays(seeds: TypedSeeds) -> list[ArrayLike]:
    if not isinstance(seeds, Mapping):
        raise errors.ValueError('the seeds of a typed graph are a dict by type, such as {"user": ids}')
    return list(seeds.values())


def native_seeds(call: Call, graph: HeteroGraph, seeds: TypedSeeds, times: Any) -> list[_native.TypedSeeds]:
    """`times` is None, a dict like the seeds, or for seeds of one type an array."""
    if times is not None and not isinstance(times, Mapping):
        if len(seeds) != 1:
            raise errors.ValueError("the seeds are of several types, so seed_times must be a dict by type too")
        times = dict.fromkeys(seeds, times)
    if stray := [key for key in times or {} if key not in seeds]:
        raise errors.ValueError(f"seed_times has the type {stray[0]!r}, but the seeds have only {[*seeds]}")
    counts = graph.num_nodes
    return [
        _native.TypedSeeds(
            key if isinstance(key, str) else checked_edge_type(key),
            call.ids(chosen_ids(ids, counts[key]) if key in counts else ids),
            time_array(call, times[key]) if times and key in times else None,
        )
        for key, ids in seeds.items()
    ]


def native_typed(
    call: Call, fanouts: Fanouts, weights: Any, disjoint: bool, temporal_strategy: str
) -> tuple[Sequence[int], _native.TypedSampling]:
    """The fanouts of the relations that have none of their own, and the rest."""
    if not isinstance(weights, Mapping | None):
        raise errors.ValueError("the weights of a typed graph are a dict by type of edge")
    by_type = fanouts if isinstance(fanouts, Mapping) else {}
    typed = _native.TypedSampling(
        {checked_edge_type(key): counts for key, counts in by_type.items()},
        {checked_edge_type(key): call.values(values) for key, values in (weights or {}).items()},
        disjoint,
        choice(_native.TemporalStrategy, temporal_strategy, "temporal_strategy"),
    )
    return [] if isinstance(fanouts, Mapping) else fanouts, typed
