"""Makes PyG's loaders sample ahead, and read their batches' rows through the pipeline."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from featcache._pipeline import Pipeline
from featcache.pyg._feature_store import FeatureStore, PrefetchedRows, prefetched
from featcache.torch._tensors import draw_seed, seed_source

#: Of the samples that wait for their turn. Unlike a Loader's, they cannot be drawn a second time.
_MAX_HELD_BYTES = 256 << 20
#: A tensor from a worker holds a file descriptor.
_MAX_HELD_FILES = 256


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


def _may_hold_more(samples: Sequence[Any]) -> bool:
    """Judged by the latest sample, as those of one loader are alike."""
    if not samples or isinstance(last := samples[-1], Exception):
        return True
    tensors = [ids for part in (last.node, last.row, last.col, last.edge) for ids in _by_type(part).values()]
    size = sum(ids.nbytes for ids in tensors)
    files = sum(ids.is_shared() for ids in tensors)  # type: ignore[no-untyped-call]
    return len(samples) * size < _MAX_HELD_BYTES and len(samples) * files < _MAX_HELD_FILES


class _SamplesWithRows:
    """The samples of an epoch, each with its rows of those features of the store that gain by reading ahead."""

    def __init__(self, samples: Iterator[Any], store: FeatureStore | None) -> None:
        self._samples = samples
        self._tables = {} if store is None else store._tables_to_prefetch()
        #: The ids of a batch are listed by type, and by whether they are of edges.
        self._id_lists = list(dict.fromkeys((group, per_edge) for (group, _), (_, per_edge) in self._tables.items()))
        requests = [
            (feature, self._id_lists.index((group, per_edge)))
            for (group, _), (feature, per_edge) in self._tables.items()
        ]
        self._pipeline = Pipeline[Any](requests) if requests else None

    def __next__(self) -> tuple[Any, PrefetchedRows]:
        pipeline = self._pipeline
        if pipeline is None:
            return next(self._samples), {}
        while pipeline.wants_batch() and _may_hold_more(pipeline.samples):
            if (sample := next(self._samples, None)) is None:
                break
            pipeline.add(sample, [_ids_of(sample, *id_list) for id_list in self._id_lists])
        if not pipeline.samples:
            raise StopIteration
        sample, rows = pipeline.take()
        return sample, {
            key: (feature, _ids_of(sample, key[0], per_edge), part)
            for (key, (feature, per_edge)), part in zip(self._tables.items(), rows, strict=True)
        }


class Prefetching:
    """A base to put before one of PyG's loaders."""

    data: Any
    filter_per_worker: bool

    def _get_iterator(self) -> Any:
        batches = super()._get_iterator()  # type: ignore[misc]
        store = self.data[0] if isinstance(self.data, tuple) else None
        if self.filter_per_worker:
            return batches
        return _PrefetchingIterator(batches, store if isinstance(store, FeatureStore) else None)


class _PrefetchingIterator:
    def __init__(self, batches: Any, store: FeatureStore | None) -> None:
        #: PyG's iterator, which stops the workers when it is dropped.
        self._batches = batches
        self._store = store
        self._epoch = self._start()

    def _start(self) -> _SamplesWithRows:
        return _SamplesWithRows(_with_own_generator(self._batches.iterator), self._store)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Persistent workers keep their iterator from one epoch to the next."""
        self._batches._reset(loader, first_iter)
        self._epoch = self._start()

    def __len__(self) -> int:
        return len(self._batches)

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
