"""Sampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

from featcache import _native, errors
from featcache._arguments import StreamLike, choice, random_seed
from featcache._exchange import ArrayLike, Call, present
from featcache._graphs import Graph
from featcache._hetero_graph import HeteroGraph
from featcache._masks import chosen_ids
from featcache._summary import summary
from featcache._typed_sampling import (
    Fanouts,
    HeteroSample,
    TypedSeeds,
    native_seeds,
    native_typed,
    seed_arrays,
    typed_parts,
)

_Type = TypeVar("_Type", bound=type)


@dataclass(frozen=True, eq=False)
class Sampling:
    """How neighbours are drawn. By default that is uniformly, without replacement."""

    #: A node with any edge gets exactly the fanout.
    replace: bool = False
    #: One float per edge, lying with the graph; for a `HeteroGraph`, a dict of such. Draws are in proportion to it.
    weights: ArrayLike | None = None
    #: Nodes tend to pick the same neighbours, so fewer rows are read.
    labor: bool = False
    #: With `labor`, so do about this many consecutive batches.
    batch_dependency: int = 1
    #: Fill `Sample.edge_ids`.
    edge_ids: bool = False
    #: For each seed edge, this many pairs of its source and a uniformly drawn node.
    negatives: int = 0
    #: Edges to take out of the blocks: "nothing", "seed_edges" or "seed_edges_and_reverses".
    exclude: str = "nothing"
    #: These two are for a `HeteroGraph`. Each seed gets a subgraph of its own, as it always does in a graph with times.
    disjoint: bool = False
    #: Of the neighbours up to a seed's time, "uniform" draws any, and "last" takes the latest.
    temporal_strategy: str = "uniform"


def plain_sampling(call: Call, sampling: Sampling | None, seed_times: Any) -> _native.Sampling:
    how = sampling or Sampling()
    if how.disjoint or how.temporal_strategy != "uniform" or seed_times is not None:
        raise errors.ValueError(
            'disjoint subgraphs and times need a HeteroGraph, such as HeteroGraph({("node", "to", "node"): graph})'
        )
    return _native_sampling(call, how)


def typed_sampling(
    call: Call, fanouts: Fanouts, sampling: Sampling | None
) -> tuple[Sequence[int], _native.Sampling, _native.TypedSampling]:
    how = sampling or Sampling()
    common, typed = native_typed(call, fanouts, how.weights, how.disjoint, how.temporal_strategy)
    return common, _native_sampling(call, replace(how, weights=None)), typed


def _native_sampling(call: Call, how: Sampling) -> _native.Sampling:
    exclude = choice(_native.Exclude, how.exclude, "exclude")
    return _native.Sampling(
        how.replace,
        call.maybe_values(how.weights),
        how.labor,
        how.batch_dependency,
        how.edge_ids,
        how.negatives,
        exclude,
    )


def assignable(batch_type: _Type) -> _Type:
    """Lightning converts a batch by assigning to the fields of a copy. Frozen subclasses still need a frozen base."""
    batch_type.__setattr__ = object.__setattr__  # type: ignore[method-assign, assignment]
    return batch_type


@assignable
@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """A sampled neighbourhood."""

    #: Seed nodes as given. For seed edges, the distinct nodes of `pairs`.
    seeds: ArrayLike
    #: The graph's node for each source of blocks[0]: the seeds, then others in order of first appearance.
    input_nodes: ArrayLike
    #: blocks[0] is the input layer. A block's destinations are a prefix of its sources.
    blocks: list[Graph]
    #: If asked for: per block, the graph's number of each of its edges.
    edge_ids: list[ArrayLike]
    #: For seed edges: 2 x N positions in `seeds`, those of the seed edges first and then their negatives.
    pairs: ArrayLike | None

    __repr__ = summary


def sample_parts(call: Call, native: _native.Sample, ready: _native.Ready) -> list[Any]:
    return [
        present(native.seeds, call.kind, ready),
        present(native.input_nodes, call.kind, ready),
        [Graph(block, call.kind, ready) for block in native.blocks],
        [present(ids, call.kind, ready) for ids in native.edge_ids],
        present(native.pairs, call.kind, ready) if len(native.pairs.shape) == 2 else None,
    ]


@overload
def sample(
    graph: Graph,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    seed: int = 0,
    *,
    sampling: Sampling | None = None,
    batch_number: int = 0,
    stream: StreamLike = None,
) -> Sample: ...
@overload
def sample(
    graph: HeteroGraph,
    seeds: TypedSeeds,
    fanouts: Fanouts,
    seed: int = 0,
    *,
    sampling: Sampling | None = None,
    batch_number: int = 0,
    seed_times: Any = None,
    stream: StreamLike = None,
) -> HeteroSample: ...
def sample(
    graph: Graph | HeteroGraph,
    seeds: Any,
    fanouts: Any,
    seed: int = 0,
    *,
    sampling: Sampling | None = None,
    batch_number: int = 0,
    seed_times: Any = None,
    stream: StreamLike = None,
) -> Sample | HeteroSample:
    """Draws in-neighbours of the seeds: nodes, a mask of nodes, or 2 x P edges.

    fanouts[0] is the hop next to them; -1 takes all. The result depends only on the arguments: it is the same on the
    CPU and the GPU, at any thread count.

    For a `HeteroGraph` the seeds are a dict by type, and the fanouts may be one. If it has times, each seed gets a
    subgraph with nothing later than its entry in `seed_times`, which by default is a node's own time.
    """
    if isinstance(graph, HeteroGraph):
        call = Call(stream, graph, *seed_arrays(seeds))
        common, how, typed = typed_sampling(call, fanouts, sampling)
        given = native_seeds(call, graph, seeds, seed_times)
        drawn = _native.sample_typed(
            call.held(graph, HeteroGraph), given, common, random_seed(seed), how, batch_number, typed, call.stream
        )
        device = next((ids.device for ids in drawn.seeds.values()), "cpu")
        return HeteroSample(*typed_parts(call, drawn, call.ready(device)))
    if isinstance(fanouts, Mapping):
        raise errors.ValueError("fanouts by type need a HeteroGraph")
    call = Call(stream, graph, seeds)
    how = plain_sampling(call, sampling, seed_times)
    held = call.held(graph, Graph)
    ids = call.ids(chosen_ids(seeds, graph.num_nodes))
    native = _native.sample(held, ids, fanouts, random_seed(seed), how, batch_number, call.stream)
    return Sample(*sample_parts(call, native, call.ready(native.seeds.device)))


def random_walks(
    graph: Graph, starts: ArrayLike, length: int, seed: int = 0, *, stream: StreamLike = None
) -> ArrayLike:
    """A uniform walk of `length` steps from each start, as a row of `length` + 1 nodes.

    A step goes to an in-neighbour, as sampling does. A node without any is repeated.
    """
    call = Call(stream, graph, starts)
    held = call.held(graph, Graph)
    ids = call.ids(chosen_ids(starts, graph.num_nodes))
    return call.result(_native.random_walks(held, ids, length, random_seed(seed), call.stream))
