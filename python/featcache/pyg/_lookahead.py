"""Makes PyG's loaders sample ahead, and announce their batches to the caches."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import torch

from featcache._features import Announcement
from featcache.pyg._feature_store import FeatureStore
from featcache.torch._tensors import draw_seed, seed_source

_MAX_BATCHES_AHEAD = 1024
#: They stand beside the node types, in the sizes of a sample.
_BYTES, _FILES = object(), object()
#: A tensor from a worker holds a file descriptor.
_LIMITS = {_BYTES: 256 << 20, _FILES: 256}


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


def _announced_ahead(samples: Iterator[Any], store: FeatureStore, rooms: dict[Any, int]) -> Iterator[Any]:
    """The same samples, each announced as early as the caches' room and a fixed share of memory allow."""
    window: deque[tuple[Any, list[Announcement], Counter[Any]]] = deque()
    held: Counter[Any] = Counter()
    # Twice as many for each batch, so that the first does not wait for the whole window.
    most = 4
    for sample in samples:
        parts = ({}, {}) if isinstance(sample, Exception) else (sample.node, sample.row)
        nodes, edges = (part if isinstance(part, dict) else {None: part} for part in parts)
        sizes = Counter({group: len(nodes.get(group, ())) for group in rooms})
        sizes[_BYTES] = 8 * sum(map(len, nodes.values())) + 24 * sum(map(len, edges.values()))
        sizes[_FILES] = sum(ids.is_shared() for ids in nodes.values()) + 3 * sum(
            ids.is_shared() for ids in edges.values()
        )
        window.append((sample, store._announce(nodes), sizes))
        held += sizes
        while window and (len(window) > most or any(held[key] > room for key, room in (rooms | _LIMITS).items())):
            most = min(2 * most, _MAX_BATCHES_AHEAD)
            yield window[0][0]
            held -= window.popleft()[2]
    while window:
        yield window[0][0]
        window.popleft()


class Announcing:
    """A base to put before one of PyG's loaders."""

    data: Any
    filter_per_worker: bool

    def _get_iterator(self) -> Any:
        batches = super()._get_iterator()  # type: ignore[misc]
        store = self.data[0] if isinstance(self.data, tuple) else None
        if self.filter_per_worker:
            return batches
        return _AnnouncingIterator(batches, store if isinstance(store, FeatureStore) else None)


class _AnnouncingIterator:
    def __init__(self, batches: Any, store: FeatureStore | None) -> None:
        #: PyG's iterator, which stops the workers when it is dropped.
        self._batches = batches
        self._store = store
        self._ahead = self._start()

    def _start(self) -> Iterator[Any]:
        samples = _with_own_generator(self._batches.iterator)
        if self._store is None or not (rooms := self._store._lookahead_ids()):
            return samples
        return _announced_ahead(samples, self._store, rooms)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Persistent workers keep their iterator from one epoch to the next."""
        self._batches._reset(loader, first_iter)
        self._ahead = self._start()

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> "_AnnouncingIterator":
        return self

    def __next__(self) -> Any:
        if isinstance(sample := next(self._ahead), Exception):
            raise sample
        return self._batches.transform_fn(sample)
