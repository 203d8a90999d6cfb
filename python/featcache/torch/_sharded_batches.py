"""An epoch whose rows come from a ShardedTable."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from featcache import _sampling, errors
from featcache._exchange import ArrayLike
from featcache.torch._ranks import RankError
from featcache.torch._sharded_table import Request, ShardedTable


@dataclass
class _Upcoming:
    sample: _sampling.Batch | None = None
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


class ShardedBatches(Iterator[_sampling.Batch]):
    """Gives samples their rows. Ids go out `lookahead` batches ahead, disks read `in_flight` batches ahead, and the
    next batch's rows travel while this one is used.

    Every collective is issued by `__next__`, so each rank has them in the same order among DDP's own.
    """

    def __init__(self, samples: Iterator[_sampling.Batch], table: ShardedTable, in_flight: int, lookahead: int) -> None:
        self._samples: Iterator[_sampling.Batch] | None = samples
        self._table, self._in_flight, self._lookahead = table, in_flight, lookahead
        self._upcoming: deque[_Upcoming] = deque()
        self._abandoned = False

    def abandon(self) -> None:
        self._abandoned = True
        self._upcoming.clear()

    def __next__(self) -> _sampling.Batch:
        if self._abandoned:
            raise errors.ValueError(_sampling.ABANDONED)
        with self._table._ranks.together():
            batch = self._advance()
        if batch is None:
            raise StopIteration
        if batch.failure is not None:
            raise batch.failure
        assert batch.sample is not None and batch.request is not None
        return replace(batch.sample, features=batch.request.receive())

    def _advance(self) -> _Upcoming | None:
        while self._samples is not None and len(self._upcoming) < self._in_flight + self._lookahead:
            self._ask(self._samples)
        if not self._upcoming:
            return None
        for batch in itertools.islice(self._upcoming, self._in_flight):
            if batch.request is not None and not batch.sent:
                with contextlib.suppress(errors.Error):  # Sending meets it again, and tells the other ranks.
                    batch.request.start()
        for batch in itertools.islice(self._upcoming, min(self._in_flight, 2)):
            if batch.request is not None and not batch.sent:
                batch.sent = True
                batch.attempt(batch.request.send)
        return self._upcoming.popleft()

    def _ask(self, samples: Iterator[_sampling.Batch]) -> None:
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
        if batch.request is not None and self._lookahead > 0:
            with contextlib.suppress(errors.Error):  # Only a hint is lost.
                batch.request.announce()
        self._upcoming.append(batch)
