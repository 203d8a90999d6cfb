"""Sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from featcache import _native
from featcache._arguments import StreamLike, choice, random_seed
from featcache._exchange import ArrayLike, Call, present
from featcache._graphs import Graph
from featcache._masks import chosen_ids
from featcache._summary import summary

_Type = TypeVar("_Type", bound=type)


@dataclass(frozen=True, eq=False)
class Sampling:
    """How neighbours are drawn. By default that is uniformly, without replacement."""

    #: A node with any edge gets exactly the fanout.
    replace: bool = False
    #: One float per edge, lying with the graph. Draws are in proportion to it.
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


def native_sampling(call: Call, sampling: Sampling | None) -> _native.Sampling:
    how = sampling or Sampling()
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


def sample(
    graph: Graph,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    seed: int = 0,
    *,
    sampling: Sampling | None = None,
    batch_number: int = 0,
    stream: StreamLike = None,
) -> Sample:
    """Draws in-neighbours of the seeds: nodes, a mask of nodes, or 2 x P edges.

    fanouts[0] is the hop next to them; -1 takes all. The result depends only on the arguments: it is the same on the
    CPU and the GPU, at any thread count.
    """
    call = Call(stream, graph, seeds)
    how = native_sampling(call, sampling)
    held = call.held(graph, Graph)
    ids = call.ids(chosen_ids(seeds, graph.num_nodes))
    native = _native.sample(held, ids, fanouts, random_seed(seed), how, batch_number, call.stream)
    return Sample(*sample_parts(call, native, call.ready(native.seeds.device)))


def sample_hop(
    graph: Graph, destinations: ArrayLike, known_sources: ArrayLike, fanout: int, seed: int, sampling: Sampling
) -> Sample:
    """One hop on the host. `input_nodes` is `known_sources`, which may be of another type of node, then new ones."""
    call = Call(None, destinations)
    how = native_sampling(call, sampling)
    native = _native.sample_hop(
        call.held(graph, Graph), call.ids(destinations), call.ids(known_sources), fanout, random_seed(seed), how
    )
    return Sample(*sample_parts(call, native, _native.Ready()))
