import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from featcache import _native, errors
from featcache._exchange import ArrayLike
from featcache.torch._embedding import Embedding
from featcache.torch._tensors import id_tensor, require_type

_Batch = TypeVar("_Batch")


class Prefetcher(Generic[_Batch]):
    """The batches of a `DataLoader` or any iterable, with their rows and optimiser state read `ahead` batches early.

    `ids` has, for each embedding, a function that finds its ids in a batch. The batches are not changed, and their rows
    show every earlier step. With a sharded embedding, taking a batch is collective.
    """

    def __init__(
        self, batches: Iterable[_Batch], ids: Mapping[Embedding, Callable[[_Batch], ArrayLike]], ahead: int = 3
    ) -> None:
        if not isinstance(ids, Mapping) or not all(map(callable, ids.values())):
            raise TypeError("expected a dict from each embedding to a function that gives its ids in a batch")
        for embedding in ids:
            require_type(embedding, Embedding)
        if operator.index(ahead) < 0:
            raise errors.ValueError(f"ahead is {ahead}, but must not be negative")
        self._batches: Any = batches
        self._ids = dict(ids)
        self._ahead = ahead

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[_Batch]:
        started = map(self._start, self._batches)
        waiting = deque(itertools.islice(started, self._ahead))
        while True:
            waiting.extend(itertools.islice(started, 1))
            if not waiting:
                return
            batch, upcoming = waiting.popleft()
            for embedding, own in upcoming.items():
                embedding._prefetched = own
            try:
                yield batch
            finally:
                for embedding in upcoming:
                    embedding._prefetched = None

    def _start(self, batch: _Batch) -> tuple[_Batch, dict[Embedding, _native.UpcomingStep]]:
        return batch, {embedding: self._start_one(batch, embedding) for embedding in self._ids}

    def _start_one(self, batch: _Batch, embedding: Embedding) -> _native.UpcomingStep:
        ids = embedding._checked(lambda: id_tensor(self._ids[embedding](batch), embedding._num_rows)).reshape(-1)
        if embedding.padding_idx is not None:
            ids = ids[ids.long() != embedding.padding_idx]
        return embedding._prefetch(ids)
