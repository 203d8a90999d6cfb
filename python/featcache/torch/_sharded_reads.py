"""An epoch whose rows come from a ShardedTable."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from torch import Tensor

from featcache import _loader, errors
from featcache._array import is_cuda
from featcache._exchange import ArrayLike
from featcache._pipeline import Pipeline
from featcache.torch._ownership import Ids
from featcache.torch._ranks import RankError
from featcache.torch._sharded_table import Request, ShardedTable

_Sample = TypeVar("_Sample")
#: In batches. The ranks must agree on it, so it cannot follow from each one's cache.
DEFAULT_LOOKAHEAD = 32


@dataclass
class _Upcoming(Generic[_Sample]):
    sample: _Sample | None = None
    #: Until they are sent.
    ids: Ids | None = None
    request: Request | None = None
    is_exchanged: bool = False
    rows: Tensor | None = None
    #: Once its ids have been sent, either all ranks have one or none has.
    failure: Exception | None = None

    def attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except RankError:
            raise
        except Exception as error:
            self.failure, self.request = error, None


def _rows_of(request: Request, reads: Pipeline[Request]) -> ArrayLike:
    """An earlier batch whose wait for its rows was interrupted has failed, but is still in the pipeline."""
    while True:
        taken, rows = reads.take()
        if taken is request:
            return rows[0]


class ShardedReads(Iterator[tuple[_Sample, Tensor]]):
    """Gives samples their rows. Ids go out `in_flight + lookahead` batches ahead, to their owners' pipelines, which
    announce and read them.

    `__next__` draws the samples, and leaves the rest to the table's thread while the trainer works: routing and sending
    the new ids, and exchanging and ordering the next batch's rows. Only rows that go through NCCL are exchanged by
    `__next__` itself, so that each rank has those collectives in the same order among DDP's own.
    """

    def __init__(
        self,
        samples: Iterator[_Sample],
        ids_of: Callable[[_Sample], ArrayLike],
        table: ShardedTable,
        in_flight: int = 4,
        lookahead: int = DEFAULT_LOOKAHEAD,
    ) -> None:
        self._samples: Iterator[_Sample] | None = samples
        self._ids_of, self._table = ids_of, table
        self._depth = in_flight + lookahead
        self._exchanges_ahead = in_flight > 1 and not table._by_nccl
        self._upcoming: deque[_Upcoming[_Sample]] = deque()
        # One batch in flight has left the pipeline, and is travelling.
        self._reads: Pipeline[Request] | None = Pipeline([(table._local, 0)], max(in_flight - 1, 1), lookahead)

    def abandon(self) -> None:
        self._reads = None
        self._upcoming.clear()

    def __next__(self) -> tuple[_Sample, Tensor]:
        if (reads := self._reads) is None:
            raise errors.ValueError(_loader.ABANDONED)
        with self._table._ranks.together():
            batch = self._advance(reads)
        if batch is None:
            raise StopIteration
        if batch.failure is not None:
            raise batch.failure
        assert batch.sample is not None and batch.request is not None
        return batch.sample, batch.request.rows() if batch.rows is None else batch.rows

    def _advance(self, reads: Pipeline[Request]) -> _Upcoming[_Sample] | None:
        if not self._upcoming:
            self._prepare(self._draw(), None, reads)
        if not self._upcoming:
            return None
        batch = self._upcoming.popleft()
        self._exchange(batch, reads)
        drawn = self._draw()
        if self._upcoming:
            following = self._upcoming[0] if self._exchanges_ahead else None
            self._table._ranks.in_background(partial(self._prepare, drawn, following, reads))
        return batch

    def _draw(self) -> list[_Upcoming[_Sample]]:
        """Fills up `_upcoming`, and returns the batches that are new there."""
        drawn: list[_Upcoming[_Sample]] = []
        while self._samples is not None and len(self._upcoming) + len(drawn) < self._depth:
            try:
                sample = next(self._samples)
                drawn.append(_Upcoming(sample, self._table._host_ids(self._ids_of(sample))))
            except StopIteration:
                self._samples = None
            except Exception as error:
                drawn.append(_Upcoming(failure=error))
        self._upcoming += drawn
        return drawn

    def _prepare(
        self, drawn: list[_Upcoming[_Sample]], following: _Upcoming[_Sample] | None, reads: Pipeline[Request]
    ) -> None:
        for batch in drawn:
            batch.attempt(partial(self._send_ids, batch))
            if batch.request is not None:
                reads.add(batch.request, [batch.request.asked])
        if following is not None:
            self._exchange(following, reads)
            # On a device that is left to the trainer's stream.
            if following.request is not None and not is_cuda(self._table.device):
                following.rows = following.request.rows()

    def _send_ids(self, batch: _Upcoming[_Sample]) -> None:
        def ids() -> Ids:
            if batch.failure is not None:
                raise batch.failure
            own, batch.ids = batch.ids, None
            assert own is not None
            return own

        batch.request = Request(self._table, ids)

    def _exchange(self, batch: _Upcoming[_Sample], reads: Pipeline[Request]) -> None:
        if (request := batch.request) is not None and not batch.is_exchanged:
            batch.is_exchanged = True
            batch.attempt(partial(request.send_rows, partial(_rows_of, request, reads), self._table._local))
