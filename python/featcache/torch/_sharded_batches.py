"""An epoch whose rows come from a ShardedTable."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from featcache import _loader, errors
from featcache._exchange import ArrayLike
from featcache._pipeline import Pipeline
from featcache.torch._ranks import RankError
from featcache.torch._sharded_table import Request, ShardedTable


@dataclass
class _Upcoming:
    sample: _loader.Batch | None = None
    request: Request | None = None
    sent: bool = False
    #: All ranks have one, for the same batch.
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


class ShardedBatches(Iterator[_loader.Batch]):
    """Gives samples their rows. Ids go out `in_flight + lookahead` batches ahead, to their owners' pipelines, which
    announce and read them. The next batch's rows travel while this one is used.

    Every collective is issued by `__next__`, so each rank has them in the same order among DDP's own.
    """

    def __init__(self, samples: Iterator[_loader.Batch], table: ShardedTable, in_flight: int, lookahead: int) -> None:
        self._samples: Iterator[_loader.Batch] | None = samples
        self._table, self._in_flight, self._lookahead = table, in_flight, lookahead
        self._upcoming: deque[_Upcoming] = deque()
        # One batch in flight has left the pipeline, and is travelling.
        self._reads: Pipeline[Request] | None = Pipeline([(table._local, 0)], max(in_flight - 1, 1), lookahead)

    def abandon(self) -> None:
        self._reads = None
        self._upcoming.clear()

    def __next__(self) -> _loader.Batch:
        if (reads := self._reads) is None:
            raise errors.ValueError(_loader.ABANDONED)
        with self._table._ranks.together():
            batch = self._advance(reads)
        if batch is None:
            raise StopIteration
        if batch.failure is not None:
            raise batch.failure
        assert batch.sample is not None and batch.request is not None
        return replace(batch.sample, features=batch.request.receive())

    def _advance(self, reads: Pipeline[Request]) -> _Upcoming | None:
        while self._samples is not None and len(self._upcoming) < self._in_flight + self._lookahead:
            self._ask(self._samples, reads)
        if not self._upcoming:
            return None
        for batch in itertools.islice(self._upcoming, min(self._in_flight, 2)):
            if batch.request is not None and not batch.sent:
                batch.sent = True
                batch.attempt(partial(batch.request.send, partial(_rows_of, batch.request, reads)))
        return self._upcoming.popleft()

    def _ask(self, samples: Iterator[_loader.Batch], reads: Pipeline[Request]) -> None:
        batch = _Upcoming()
        try:
            batch.sample = next(samples)
        except StopIteration:
            self._samples = None
            return
        except Exception as error:
            batch.failure = error

        def ids() -> ArrayLike:
            if batch.failure is not None:
                raise batch.failure
            assert batch.sample is not None
            return batch.sample.input_nodes

        def request() -> None:
            batch.request = Request(self._table, ids)

        batch.attempt(request)
        if batch.request is not None:
            reads.add(batch.request, [batch.request.asked])
        self._upcoming.append(batch)
