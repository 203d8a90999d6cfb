"""The loader's pipeline, for batches that are sampled in Python."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from featcache import _native
from featcache._exchange import ArrayLike, Call, Kind
from featcache._features import Feature, native_feature

_Sample = TypeVar("_Sample")


def open_packs(
    requests: Sequence[tuple[Feature, int]],
    folders: Sequence[str],
    rank: int,
    batches: int,
    id_lists: Callable[[int], Sequence[ArrayLike]],
) -> _native.Packs:
    """Packs the rows of that many batches, unless the folders have them. `id_lists` must repeat its answers."""

    def native_lists(batch: int) -> list[_native.Array]:
        lists = id_lists(batch)
        call = Call(None, *lists)
        return [call.ids(ids) for ids in lists]

    reads = [(native_feature(feature), id_list) for feature, id_list in requests]
    return _native.Packs.open(reads, folders, rank, batches, native_lists)


class Pipeline(Generic[_Sample]):
    """Announces and reads the rows of the batches that are added, in the background and as a `Loader` would.

    Each request is a feature, and the position of its ids among each batch's lists of ids. Rows come as tensors.
    """

    def __init__(
        self,
        requests: Sequence[tuple[Feature, int]],
        batches_in_flight: int = 4,
        lookahead: int | None = None,
        packs: _native.Packs | None = None,
    ) -> None:
        reads = [(native_feature(feature), id_list) for feature, id_list in requests]
        self._features = [feature for feature, _ in requests]
        self._calls()  # They let torch allocate from the first batch on.
        self._native = _native.Pipeline.create(reads, batches_in_flight, lookahead, packs)
        #: Those of the batches that are not taken yet, the earliest first.
        self.samples: deque[_Sample] = deque()

    def _calls(self) -> list[Call]:
        return [Call(None, kind=Kind.TORCH, device=native_feature(feature).device) for feature in self._features]

    def wants_batch(self) -> bool:
        """Whether another batch could be read or announced now."""
        return self._native.wants_batch()

    def add(self, sample: _Sample, id_lists: Sequence[ArrayLike]) -> None:
        """The ids lie on the host, and must not change until the batch is taken."""
        call = Call(None, *id_lists)
        try:
            self._native.add([call.ids(ids) for ids in id_lists])
        finally:  # Even if Ctrl-C comes just now, the samples stay in step with the rows.
            if self._native.queued() > len(self.samples):
                self.samples.append(sample)

    def take(self) -> tuple[_Sample, list[ArrayLike]]:
        """The earliest batch, and its rows by request. They show every update so far. A batch that fails is dropped."""
        calls, sample = self._calls(), self.samples[0]
        try:
            rows = self._native.take([call.stream for call in calls])
        finally:
            if self._native.queued() < len(self.samples):
                self.samples.popleft()
        return sample, [call.result(part) for call, part in zip(calls, rows, strict=True)]
