"""The loader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from featcache import _native, errors
from featcache._arguments import Folders, StreamLike, path_list, random_seed
from featcache._array import is_cuda
from featcache._exchange import ArrayLike, Call, Kind, present
from featcache._features import Feature, RowLease, native_feature
from featcache._graphs import Graph
from featcache._hetero_graph import EdgeType, HeteroGraph
from featcache._loans import require_standing
from featcache._masks import chosen_ids
from featcache._position import CountedEpoch, Position, RestartableEpoch, TrainersEpoch
from featcache._sampling import Sample, Sampling, assignable, plain_sampling, sample_parts, typed_sampling
from featcache._store import FeatureStore, Key
from featcache._typed_sampling import Fanouts, HeteroSample, native_seeds, seed_arrays, typed_parts

ABANDONED = "this iterator's epoch was abandoned, as the loader has gone on to another"
#: A `RowLease`, or an array if the loader gathers.
Rows: TypeAlias = RowLease | ArrayLike
_Finished = TypeVar("_Finished")


@assignable
@dataclass(frozen=True, eq=False, repr=False)
class Batch(Sample):
    """A sample with its rows. It stays valid as long as it is held."""

    #: From a loader of one feature: the rows of `input_nodes`. Otherwise None.
    features: Rows
    #: Those of `seeds`, or of the seed edges.
    labels: ArrayLike | None
    #: From a loader over a `FeatureStore`, by name: the rows of `input_nodes`, and for each block those of its edges.
    node_features: dict[str, Rows] = field(default_factory=dict)
    edge_features: list[dict[str, Rows]] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class HeteroBatch(HeteroSample):
    """A `HeteroSample` with its rows. It stays valid as long as it is held."""

    #: For each type of the loader's seeds: the positions among those of this batch's seeds. They index whatever you
    #: keep for each seed, such as labels.
    seed_numbers: dict[Any, ArrayLike]
    #: By (type, name): the rows of that type's `input_nodes`, and for each layer those of its blocks' edges.
    node_features: dict[tuple[str, str], Rows]
    edge_features: list[dict[tuple[EdgeType, str], Rows]]


def _names(names: Sequence[str] | None, what: str) -> list[str] | None:
    if names is not None and (isinstance(names, str) or not all(isinstance(name, str) for name in names)):
        raise TypeError(f'{what} must be a list of names, such as ["x"], not {names!r}')
    return None if names is None else list(names)


def keys_read(
    store: FeatureStore, of_nodes: Sequence[str] | None, of_edges: Sequence[str] | None, typed: bool = False
) -> list[Key]:
    """The features that a loader reads, given its `node_features` and `edge_features`."""
    reads_all, names = of_nodes is None and of_edges is None, {"node": of_nodes or (), "edge": of_edges or ()}
    return [
        (domain, kind, name)
        for domain, kind, name in store
        if bool(kind) == typed and (reads_all or name in names[domain])
    ]


@dataclass(frozen=True)
class LoaderStats:
    """Since the loader was made. The first two times are spent in the background."""

    sample_seconds: float
    request_seconds: float
    wait_seconds: float
    refreshed_rows: int


class Loader:
    """Samples and reads batches in the background. Each iteration is an epoch, with new samples.

    `features` is one feature, a `FeatureStore`, or None to only sample. Of a store it reads the `node_features` and
    `edge_features` of those names or, if neither is given, all features without a type.

    Rows lie where their feature puts its results, and show every update issued before they are taken. `labels` has a
    row per node or, if the seeds are edges, per seed. Loaders that differ only in their `rank` share out each epoch's
    seeds, and have the same number of batches.

    With `packed`, a folder or one for each disk, the rows of `distinct_epochs` epochs are written there in the order in
    which they are read, unless they are there already. Samples then repeat: later epochs have those batches again, in
    another order.

    Over a `HeteroGraph` it gives a `HeteroBatch`. The seeds, `seed_times` and the fanouts are then as for `sample`, the
    features are a store's that have types, and labels go into that store or are indexed by `seed_numbers`.
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        features: Feature | FeatureStore | None,
        seeds: ArrayLike,
        fanouts: Fanouts,
        batch_size: int = 1024,
        *,
        node_features: Sequence[str] | None = None,
        edge_features: Sequence[str] | None = None,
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
        packed: Folders = None,
        distinct_epochs: int = 1,
        seed_times: Any = None,
        stream: StreamLike = None,
    ) -> None:
        names = _names(node_features, "node_features"), _names(edge_features, "edge_features")
        rows: _native.Feature | _native.FeatureStore | None
        if isinstance(features, FeatureStore):
            rows, read = (
                features._native,
                [features[key] for key in keys_read(features, *names, isinstance(graph, HeteroGraph))],
            )
        else:
            rows, read = (None, []) if features is None else (native_feature(features), [features])
        self._has_one_feature = isinstance(features, Feature)
        device = next(filter(is_cuda, [native_feature(feature).device for feature in read]), "cpu")
        arrays = seed_arrays(seeds) if isinstance(graph, HeteroGraph) else [seeds]
        call = Call(stream, graph, *arrays, labels, device=device)
        if isinstance(graph, HeteroGraph):
            hops, how, typed = typed_sampling(call, fanouts, sampling)
        elif isinstance(fanouts, Mapping):
            raise errors.ValueError("fanouts by type need a HeteroGraph")
        else:
            hops, how = fanouts, plain_sampling(call, sampling, seed_times)
        self._kind, self._device = call.kind, call.device
        self._stream = stream  # A torch or CuPy stream must outlive its handle.
        self._gather, self._labelled, self._epoch = gather, labels is not None, 0
        self._seed, self._position = random_seed(seed), Position()
        self.sampler = self._trainers_epoch = TrainersEpoch()
        options = _native.LoaderOptions(
            hops,
            batch_size,
            call.maybe_values(labels),
            gather,
            shuffle,
            drop_last,
            max_batches,
            batches_in_flight,
            self._seed,
            how,
            lookahead,
            rank,
            world_size,
            *names,
            path_list(packed),
            distinct_epochs,
        )
        kept = call.loans  # The seeds are copied.
        self._native: _native.Loader | _native.HeteroLoader
        if isinstance(graph, HeteroGraph):
            if isinstance(rows, _native.Feature):
                raise errors.ValueError('a typed graph needs a FeatureStore, with keys such as ("node", "user", "x")')
            given = native_seeds(call, graph, seeds, seed_times)
            self._native = _native.HeteroLoader.create(
                call.held(graph, HeteroGraph), rows, given, options, typed, call.stream
            )
            #: By the names that the native half has for them.
            self._types = {key if isinstance(key, str) else ":".join(key): key for key in [*graph, *seeds]}
        else:
            held = call.held(graph, Graph)
            ids = call.ids(chosen_ids(seeds, graph.num_nodes))
            self._native = _native.Loader.create(held, rows, ids, options, call.stream)
        self._loans = sum((feature._loans for feature in read), graph._loans + kept)

    def _deliver_as(self, kind: Kind, graph: Graph) -> None:
        # The call also lets torch allocate from the first batch on.
        call = Call(None, graph, kind=kind, device=self._device)
        self._kind, self._device = call.kind, call.device

    def __len__(self) -> int:
        """Batches per epoch."""
        return self._native.num_batches

    def __iter__(self) -> Iterator[Any]:
        """Starts the next epoch, and abandons what is left of the current one."""
        return self._iterate(iter)

    def _iterate(self, finish: Callable[[Iterator[Batch]], Iterator[_Finished]]) -> Iterator[_Finished]:
        """Only what comes out of `finish` counts as taken."""
        self._follow_trainer(self._position.for_new_iteration())
        return RestartableEpoch(
            lambda: CountedEpoch(finish(self._start_epoch()), self._position),
            lambda: self._follow_trainer(self._position),
        )

    def _follow_trainer(self, start: Position) -> bool:
        """Whether the trainer has named another epoch than that, which is then the next to start."""
        told = self._trainers_epoch.take()
        if told is None or told == start.epoch or start.is_loaded:
            return False
        self._resume(Position(told), self._seed)
        return True

    def _start_epoch(self) -> Iterator[Batch]:
        require_standing(self._loans)
        if self._position.is_loaded:
            self._native.resume(self._position.epoch, self._position.batch, self._seed)
        self._native.start_epoch()
        self._position = self._position.for_new_iteration()
        self._epoch += 1
        epoch = self._epoch
        # Unlike a generator, this keeps no batch alive, and goes on after one that failed.
        return iter(lambda: self._next(epoch), None)

    def resume(self, epoch: int, batch: int = 0) -> None:
        """Makes the next iteration this epoch, from this batch on; both count from 0. Abandons the current epoch."""
        self._resume(Position(epoch, batch), self._seed)
        self._trainers_epoch = TrainersEpoch()  # A program that numbers the epochs itself overrules its trainer.

    def _resume(self, position: Position, seed: int) -> None:
        self._native.resume(position.epoch, position.batch, seed)
        self._position, self._seed = position, seed
        self._epoch += 1

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers: the seed, and the place of the next batch. After an epoch's last, that is the next epoch."""
        return self._position.state(len(self)) | {"seed": self._seed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on as the loader that was saved would have, with that loader's seed."""
        self._resume(Position.from_state(state, len(self)), state["seed"])

    def _next(self, epoch: int) -> Any:
        if epoch != self._epoch:
            raise errors.ValueError(ABANDONED)
        require_standing(self._loans)
        call = Call(self._stream, kind=self._kind, device=self._device)
        native = self._native.next(call.stream)
        if native is None:
            return None
        some_ids = next(iter(native.seeds.values())) if isinstance(native, _native.HeteroBatch) else native.seeds
        ready = call.ready(some_ids.device)

        def delivered(rows: _native.FeatureRows) -> Rows:
            part = rows.array if self._gather else rows.lease
            own_ready = ready if is_cuda(part.device) else _native.Ready()
            if isinstance(part, _native.RowLease):
                return RowLease(part, call.kind, own_ready)
            return present(part, call.kind, own_ready)

        if isinstance(native, _native.HeteroBatch):
            types = self._types
            return HeteroBatch(  # type: ignore[call-arg]
                *typed_parts(call, native, ready),
                {types[key]: present(numbers, call.kind, ready) for key, numbers in native.seed_numbers.items()},
                {key: delivered(rows) for key, rows in native.node_features.items()},
                [
                    {(types[key], name): delivered(rows) for (key, name), rows in layer.items()}
                    for layer in native.edge_features
                ],
            )
        return Batch(  # type: ignore[call-arg]
            *sample_parts(call, native, ready),
            delivered(native.features) if self._has_one_feature else None,
            present(native.labels, call.kind, ready) if self._labelled else None,
            {name: delivered(rows) for name, rows in native.node_features.items()},
            [{name: delivered(rows) for name, rows in block.items()} for block in native.edge_features],
        )

    def stats(self) -> LoaderStats:
        native = self._native.stats()
        return LoaderStats(native.sample_seconds, native.request_seconds, native.wait_seconds, native.refreshed_rows)
