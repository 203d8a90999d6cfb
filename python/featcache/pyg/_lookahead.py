"""Makes PyG's loaders sample ahead, and announce their batches to the caches."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch_geometric.loader.base import DataLoaderIterator

from featcache._features import Announcement
from featcache.pyg._feature_store import FeatureStore

_MAX_BATCHES_AHEAD = 1024
#: They stand beside the node types, in the sizes of a sample.
_BYTES, _FILES = object(), object()
#: A tensor from a worker holds a file descriptor.
_LIMITS = {_BYTES: 256 << 20, _FILES: 256}


def _announced_ahead(samples: Iterator[Any], store: FeatureStore, rooms: dict[Any, int]) -> Iterator[Any]:
    """The same samples, each announced as early as the caches' room and a fixed share of memory allow."""
    window: deque[tuple[Any, list[Announcement], Counter[Any]]] = deque()
    held: Counter[Any] = Counter()
    # Twice as many for each batch, so that the first does not wait for the whole window.
    most = 4
    for sample in samples:
        nodes, edges = (part if isinstance(part, dict) else {None: part} for part in (sample.node, sample.row))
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
        if isinstance(store, FeatureStore) and not self.filter_per_worker and (rooms := store._lookahead_ids()):
            return _AnnouncingIterator(batches.iterator, batches.transform_fn, store, rooms)
        return batches


class _AnnouncingIterator(DataLoaderIterator):  # type: ignore[misc]
    def __init__(
        self, samples: Any, to_batch: Callable[[Any], Any], store: FeatureStore, rooms: dict[Any, int]
    ) -> None:
        super().__init__(samples, to_batch)
        self._start = partial(_announced_ahead, samples, store, rooms)
        self._ahead = self._start()

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Persistent workers keep their iterator from one epoch to the next."""
        super()._reset(loader, first_iter)
        self._ahead = self._start()

    def __next__(self) -> Any:
        return self.transform_fn(next(self._ahead))
