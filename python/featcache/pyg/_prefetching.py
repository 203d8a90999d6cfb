"""Makes PyG's loaders sample ahead, and read their batches' rows through the pipeline."""

import copy
import functools
import gc
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.data import RandomSampler, SequentialSampler

from featcache import _native, errors
from featcache._arguments import Folders, path_list
from featcache._exchange import Call, Kind
from featcache._pipeline import Pipeline, open_packs
from featcache.pyg._feature_store import FeatureStore, PrefetchedRows, prefetched
from featcache.pyg._repeated_epochs import RepeatedEpochs
from featcache.pyg._resuming import Progress, ResumableEpoch, SizedEpoch
from featcache.torch._sharded_reads import ShardedReads
from featcache.torch._tensors import draw_seed, seed_source

#: Of the samples that wait for their turn. Unlike a Loader's, they cannot be drawn a second time.
_MAX_HELD_BYTES = 256 << 20
#: A tensor from a worker holds a file descriptor.
_MAX_HELD_FILES = 256
#: By loader. They are no attribute of it, as a worker that is spawned gets a pickled copy of its loader.
_PACKS: "weakref.WeakKeyDictionary[Any, _native.Packs]" = weakref.WeakKeyDictionary()


def _with_own_generator(samples: Iterator[Any]) -> Iterator[Any]:
    """Were samples drawn between the model's own draws, as of dropout, both would depend on how far it looks ahead.

    An error takes the place of its sample, so that it is raised in its turn.
    """
    generator = torch.Generator().manual_seed(draw_seed())
    while True:
        token = seed_source.set(generator)
        try:
            sample = next(samples, None)
        except Exception as error:
            sample = error
        finally:
            seed_source.reset(token)
        if sample is None:
            return
        yield sample


def _by_type(part: Any) -> dict[Any, Tensor]:
    return part if isinstance(part, dict) else {None: part}


def _ids_of(sample: Any, group: Any, per_edge: bool) -> Tensor:
    ids = None if isinstance(sample, Exception) else _by_type(sample.edge if per_edge else sample.node).get(group)
    return torch.empty(0, dtype=torch.int64, device="cpu") if ids is None else ids


def _tensors_of(sample: Any) -> list[Tensor]:
    tensors = [ids for part in (sample.node, sample.row, sample.col, sample.edge) for ids in _by_type(part).values()]
    return [ids for ids in tensors if ids is not None]  # A bidirectional sample has no edge ids.


def _without_files(sample: Any) -> Any:
    """A sample that is held for long, and whose tensors therefore must not hold a worker's file descriptors."""
    if isinstance(sample, Exception) or not any(ids.is_shared() for ids in _tensors_of(sample)):  # type: ignore[no-untyped-call]
        return sample
    return copy.deepcopy(sample)


def _may_hold_more(samples: Sequence[Any]) -> bool:
    """Judged by the latest sample, as those of one loader are alike."""
    if not samples or isinstance(last := samples[-1][0], Exception):
        return True
    tensors = _tensors_of(last)
    if last.batch is not None:
        tensors += 2 * [*_by_type(last.batch).values()]  # The places take as much.
    size = sum(ids.nbytes for ids in tensors)
    files = sum(ids.is_shared() for ids in tensors)  # type: ignore[no-untyped-call]
    return len(samples) * size < _MAX_HELD_BYTES and len(samples) * files < _MAX_HELD_FILES


def _copies_of(samples: Iterator[Any], count: int) -> list[Iterator[Any]]:
    """As `itertools.tee`, which would keep dozens of samples after all have used them."""
    queues: list[deque[Any]] = [deque() for _ in range(count)]

    def drain(own: deque[Any]) -> Iterator[Any]:
        while True:
            if not own:
                if (sample := next(samples, None)) is None:
                    return
                for queue in queues:
                    queue.append(sample)
            yield own.popleft()

    return [drain(queue) for queue in queues]


class _Requests:
    """What is read for each sample: those features of the store that gain by reading ahead."""

    def __init__(self, store: FeatureStore | None) -> None:
        self.tables = {} if store is None else store._tables_to_prefetch()
        #: The ids of a batch are listed by type, and by whether they are of edges.
        self._lists = list(dict.fromkeys((group, per_edge) for (group, _), (_, per_edge) in self.tables.items()))
        self.reads = [
            (feature, self._lists.index((group, per_edge))) for (group, _), (feature, per_edge) in self.tables.items()
        ]

    def id_lists(self, sample: Any) -> tuple[list[Tensor], list[Tensor] | None]:
        """Subgraphs that share a row read it once. For those it also gives each of their ids' place in its list."""
        lists = [_ids_of(sample, *id_list) for id_list in self._lists]
        if getattr(sample, "batch", None) is None:
            return lists, None
        call = Call(None, kind=Kind.TORCH)
        pairs = [_native.distinct_ids(call.ids(ids)) for ids in lists]
        return [call.result(distinct) for distinct, _ in pairs], [call.result(places) for _, places in pairs]


class _SamplesWithRows:
    """The samples of an epoch, each with its rows."""

    def __init__(self, samples: Iterator[Any], store: FeatureStore | None, packs: _native.Packs | None) -> None:
        self._drawn = samples
        sharded = {} if store is None else store._sharded_tables()
        self._samples, *copies = _copies_of(map(_without_files, samples) if sharded else samples, 1 + len(sharded))
        #: Unlike the pipeline they look a fixed number of batches ahead, so the ranks' collectives stay in one order.
        self._sharded = {
            key: (
                table,
                per_edge,
                ShardedReads(own, functools.partial(_ids_of, group=key[0], per_edge=per_edge), table),
            )
            for (key, (table, per_edge)), own in zip(sharded.items(), copies, strict=True)
        }
        self._requests = _Requests(store)
        self._pipeline = Pipeline[Any](self._requests.reads, packs=packs) if self._requests.reads else None

    def skip(self) -> None:
        """Only before the first batch is taken."""
        next(self._drawn)

    def __next__(self) -> tuple[Any, PrefetchedRows]:
        """Every source moves on by a batch even if another fails, so that they stay in step."""
        rows: PrefetchedRows = {}
        failure = None
        for key, (table, per_edge, reads) in self._sharded.items():
            try:
                sample, part = next(reads)
                rows[key] = table, _ids_of(sample, key[0], per_edge), part
            except Exception as error:
                failure = failure or error
        sample, local_rows = self._next_local()
        if failure is not None:
            raise failure
        return sample, rows | local_rows

    def _next_local(self) -> tuple[Any, PrefetchedRows]:
        pipeline = self._pipeline
        if pipeline is None:
            return next(self._samples), {}
        while pipeline.wants_batch() and _may_hold_more(pipeline.samples):
            if (sample := next(self._samples, None)) is None:
                break
            id_lists, places = self._requests.id_lists(sample)
            pipeline.add((sample, places), id_lists)
        if not pipeline.samples:
            raise StopIteration
        (sample, places), rows = pipeline.take()
        if places is not None:
            reads = zip(rows, self._requests.reads, strict=True)
            rows = [part[places[id_list].to(part.device)] for part, (_, id_list) in reads]
        return sample, {
            key: (feature, _ids_of(sample, key[0], per_edge), part)
            for (key, (feature, per_edge)), part in zip(self._requests.tables.items(), rows, strict=True)
        }


class Prefetching:
    """A base to put before one of PyG's loaders."""

    data: Any
    filter_per_worker: bool
    generator: torch.Generator | None
    sampler: Any
    _repeated: RepeatedEpochs | None = None

    def _store(self) -> FeatureStore | None:
        store = self.data[0] if isinstance(self.data, tuple) else None
        return store if isinstance(store, FeatureStore) else None

    def _pack(self, packed: Folders, distinct_epochs: int) -> None:
        folders = path_list(packed)
        if not folders:
            if distinct_epochs != 1:
                raise errors.ValueError("distinct_epochs counts packed epochs, but no folder is given as packed")
            return
        if self.filter_per_worker:
            raise errors.ValueError("packed epochs are read by the main process; leave filter_per_worker off")
        if (store := self._store()) is not None and store._sharded_tables():
            raise errors.ValueError("the epochs of a ShardedTable cannot be packed, as other ranks have its rows")
        if _PACKS:
            gc.collect()  # PyG's loaders refer to themselves, so one that was dropped may still fill the caches.
        epochs = self._repeated = RepeatedEpochs(self, distinct_epochs)
        requests = _Requests(self._store())
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        _PACKS[self] = open_packs(
            requests.reads, folders, rank, len(epochs.batches), lambda batch: requests.id_lists(epochs.sample(batch))[0]
        )

    if TYPE_CHECKING:

        def __len__(self) -> int: ...

    @functools.cached_property
    def _progress(self) -> Progress:
        progress = Progress()
        if type(self.sampler) in (RandomSampler, SequentialSampler):
            self.sampler.set_epoch = progress.trainers_epoch.set_epoch
        return progress

    def __iter__(self) -> Any:
        return SizedEpoch(self._start_epoch, lambda: self._progress.follow_trainer(self.generator), self)

    def _start_epoch(self) -> ResumableEpoch:
        progress = self._progress
        progress.start_epoch()
        progress.note_moment(self.generator)
        with progress.drawing():
            if self._repeated is None:
                batches = super().__iter__()  # type: ignore[misc]
            else:
                epoch = self._repeated.epoch(progress.position.epoch)
                batches = _PrefetchingIterator(epoch, self._store(), _PACKS.get(self))
        return ResumableEpoch(batches, progress, self.generator)

    def state_dict(self) -> dict[str, Any]:
        """The place of the next batch, and what its epoch was drawn from. Lightning keeps it in its checkpoints."""
        return self._progress.state(len(self), self.generator)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration the rest of that epoch. The batches before it are sampled again, but not read."""
        self._progress.load(state, len(self))

    def _get_iterator(self) -> Any:
        batches = super()._get_iterator()  # type: ignore[misc]
        return batches if self.filter_per_worker else _PrefetchingIterator(batches, self._store(), None)


class _PrefetchingIterator:
    def __init__(self, batches: Any, store: FeatureStore | None, packs: _native.Packs | None) -> None:
        #: PyG's iterator, which stops the workers when it is dropped, or one like it.
        self._batches = batches
        self._store = store
        self._packs = packs
        self._epoch = self._start()

    def _start(self) -> _SamplesWithRows:
        return _SamplesWithRows(_with_own_generator(self._batches.iterator), self._store, self._packs)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Persistent workers keep their iterator from one epoch to the next."""
        self._batches._reset(loader, first_iter)
        self._epoch = self._start()

    def skip(self) -> None:
        self._epoch.skip()

    def __iter__(self) -> "_PrefetchingIterator":
        return self

    def __next__(self) -> Any:
        sample, rows = next(self._epoch)
        if isinstance(sample, Exception):
            raise sample
        # PyG builds the batch, and asks the store for its rows on the way.
        token = prefetched.set(rows)
        try:
            return self._batches.transform_fn(sample)
        finally:
            prefetched.reset(token)
