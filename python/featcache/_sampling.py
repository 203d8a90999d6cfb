"""Sampling, and the loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from featcache import _native, errors
from featcache._arguments import StreamLike, choice, random_seed
from featcache._exchange import ArrayLike, Call, Kind, present
from featcache._features import Feature, RowLease, native_feature
from featcache._graphs import Graph
from featcache._loans import require_standing

ABANDONED = "this iterator's epoch was abandoned, as the loader has gone on to another"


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


def _native_sampling(call: Call, sampling: Sampling | None) -> _native.Sampling:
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


@dataclass(frozen=True, eq=False)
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


@dataclass(frozen=True, eq=False)
class Batch(Sample):
    """A sample with its rows. It stays valid as long as it is held."""

    #: The rows of `input_nodes`: a `RowLease`, or an array if the loader gathers.
    features: RowLease | ArrayLike
    #: Those of `seeds`, or of the seed edges.
    labels: ArrayLike | None


def _parts(call: Call, native: _native.Sample, ready: _native.Ready) -> list[Any]:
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
    """Draws in-neighbours of the seeds: nodes, or 2 x P edges. fanouts[0] is the hop next to them; -1 takes all.

    The result depends only on the arguments: it is the same on the CPU and the GPU, at any thread count.
    """
    call = Call(stream, graph, seeds)
    how = _native_sampling(call, sampling)
    native = _native.sample(
        call.held(graph, Graph), call.ids(seeds), fanouts, random_seed(seed), how, batch_number, call.stream
    )
    return Sample(*_parts(call, native, call.ready(native.seeds.device)))


def sample_hop(
    graph: Graph, destinations: ArrayLike, known_sources: ArrayLike, fanout: int, seed: int, sampling: Sampling
) -> Sample:
    """One hop on the host. `input_nodes` is `known_sources`, which may be of another type of node, then new ones."""
    call = Call(None, destinations)
    how = _native_sampling(call, sampling)
    native = _native.sample_hop(
        call.held(graph, Graph), call.ids(destinations), call.ids(known_sources), fanout, random_seed(seed), how
    )
    return Sample(*_parts(call, native, _native.Ready()))


@dataclass(frozen=True)
class LoaderStats:
    """Since the loader was made. The first two times are spent in the background."""

    sample_seconds: float
    request_seconds: float
    wait_seconds: float
    refreshed_rows: int


class Loader:
    """Samples and reads batches in the background. Each iteration is an epoch, with new samples.

    Batches lie where `features` puts its results, and show every update issued before they are taken. `labels` has a
    row per node or, if the seeds are edges, per seed. Loaders that differ only in their `rank` share out each epoch's
    seeds, and have the same number of batches.
    """

    def __init__(
        self,
        graph: Graph,
        features: Feature,
        seeds: ArrayLike,
        fanouts: Sequence[int],
        batch_size: int = 1024,
        *,
        labels: ArrayLike | None = None,
        gather: bool = False,
        shuffle: bool = True,
        drop_last: bool = False,
        max_batches: int | None = None,
        batches_in_flight: int = 4,
        seed: int = 0,
        sampling: Sampling | None = None,
        lookahead: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        stream: StreamLike = None,
    ) -> None:
        rows = native_feature(features)
        call = Call(stream, graph, seeds, labels, device=rows.device)
        self._kind, self._device = call.kind, call.device
        self._stream = stream  # A torch or CuPy stream must outlive its handle.
        self._gather, self._labelled, self._epoch = gather, labels is not None, 0
        options = _native.LoaderOptions(
            fanouts,
            batch_size,
            call.maybe_values(labels),
            gather,
            shuffle,
            drop_last,
            max_batches,
            batches_in_flight,
            random_seed(seed),
            _native_sampling(call, sampling),
            lookahead,
            rank,
            world_size,
        )
        kept = call.loans  # The seeds are copied.
        self._native = _native.Loader.create(call.held(graph, Graph), rows, call.ids(seeds), options, call.stream)
        self._loans = features._table.loans + graph._loans + kept

    def _deliver_as(self, kind: Kind) -> None:
        # The call also lets torch allocate from the first batch on.
        self._kind = Call(None, kind=kind, device=self._device).kind

    def __len__(self) -> int:
        """Batches per epoch."""
        return self._native.num_batches

    def __iter__(self) -> Iterator[Batch]:
        """Starts the next epoch, and abandons what is left of the current one."""
        require_standing(self._loans)
        self._native.start_epoch()
        self._epoch += 1
        epoch = self._epoch
        # Unlike a generator, this keeps no batch alive, and goes on after one that failed.
        return iter(lambda: self._next(epoch), None)

    def resume(self, epoch: int, batch: int = 0) -> None:
        """Makes the next iteration this epoch, from this batch on; both count from 0. Abandons the current epoch."""
        self._native.resume(epoch, batch)
        self._epoch += 1

    def _next(self, epoch: int) -> Batch | None:
        if epoch != self._epoch:
            raise errors.ValueError(ABANDONED)
        require_standing(self._loans)
        call = Call(self._stream, kind=self._kind, device=self._device)
        native = self._native.next(call.stream)
        if native is None:
            return None
        ready = call.ready(native.seeds.device)
        rows = present(native.features, call.kind, ready) if self._gather else RowLease(native.lease, call.kind, ready)
        labels = present(native.labels, call.kind, ready) if self._labelled else None
        return Batch(*_parts(call, native, ready), rows, labels)  # type: ignore[call-arg]

    def stats(self) -> LoaderStats:
        native = self._native.stats()
        return LoaderStats(native.sample_seconds, native.request_seconds, native.wait_seconds, native.refreshed_rows)
