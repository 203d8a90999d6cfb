"""Collectives in which every rank learns of another's failure, in place of waiting for it."""

import contextlib
import json
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NoReturn, TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from featcache import errors
from featcache.torch._connections import Connections

#: A torch.distributed process group, or None for the whole job.
Group: TypeAlias = Any
#: gloo's clock overflows not far beyond it.
_LONGEST_TIMEOUT = 1e6
_Result = TypeVar("_Result")


class RankError(errors.Error, ConnectionError):
    """A rank has ended, has not come in time, was interrupted or is making a different call.

    The table is then unusable.
    """


class Ranks:
    """The members of a group. Their own connections have a timeout, and never wait for a device.

    Collectives are issued by one thread at a time, in an order that is the same on all ranks: a call of the user's
    thread first waits for whatever that thread has left to the background.
    """

    def __init__(self, group: Group, timeout: float) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise errors.ValueError("a ShardedTable needs torch.distributed; call init_process_group first")
        if not timeout >= 1e-3:
            raise errors.ValueError(f"the timeout is {timeout}, but must be a positive number of seconds")
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise errors.ValueError("this process is not a member of the group")
        self._given = dist.group.WORLD if group is None else group
        self._timeout = min(timeout, _LONGEST_TIMEOUT)
        self._lost: str | None = None
        #: By thread: the error that all ranks are raising, which leaves them in step.
        self._shared_failures: dict[int, Exception] = {}
        self._close: Callable[[], object] = lambda: None
        self._steps = 0
        self._background = ThreadPoolExecutor(1, "featcache-ranks")
        self._job: Future[None] | None = None
        self._jobs_thread: int | None = None
        self.has_nccl = "nccl" in dist.get_backend_config(self._given)
        with self._watched():
            self._own = Connections(dist.get_process_group_ranks(self._given), self.rank, self._timeout)
        self._close = weakref.finalize(self, self._own.close)

    @property
    def is_lost(self) -> bool:
        return self._lost is not None

    def in_background(self, collectives: Callable[[], None]) -> None:
        """Runs them on a thread of its own. What they raise, the next call of this thread does."""

        def job() -> None:
            self._jobs_thread = threading.get_ident()
            with self.together():
                collectives()

        self._finish_job()
        self._job = self._background.submit(job)

    def _other_threads_job(self) -> Future[None] | None:
        return None if threading.get_ident() == self._jobs_thread else self._job

    def _finish_job(self) -> None:
        if (job := self._other_threads_job()) is not None:
            wait([job])
            self._job = None
            job.result()

    def _give_up(self, reason: str) -> None:
        """Closing tells the other ranks."""
        self._lost = self._lost or reason
        if (job := self._other_threads_job()) is not None:
            self._own.is_given_up = True
            wait([job])
            self._job = None
        self._close()

    def _raise_lost(self, reason: str) -> NoReturn:
        self._give_up(reason)
        raise RankError(reason)

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        if self._lost is not None:
            raise RankError(self._lost)
        try:
            yield
        except RuntimeError as error:
            late = "timed out" in str(error).lower() or "timeout" in str(error).lower()
            why = f"has not come within {self._timeout:g} s, or waits elsewhere" if late else "has ended, or given up"
            self._raise_lost(f"a rank {why}: {error}")

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Around an agreement and the exchanges that it announces. A rank that left halfway, as on Ctrl-C, would have
        its next message taken for their data."""
        try:
            self._finish_job()
            yield
        except BaseException as error:
            if error is not self._shared_failures.get(threading.get_ident()):
                self._give_up(f"a call of this rank was cut short by {type(error).__name__}")
            raise
        finally:
            self._shared_failures.pop(threading.get_ident(), None)

    def _swap(self, entries: Sequence[tuple[int, int, int]]) -> list[list[int]]:
        """Hands each rank its entry, and returns the columns of those for this one. Every such message has one size,
        so that ranks which are out of step can be told so: gloo ends the process if sizes differ."""
        sent = torch.tensor(entries, dtype=torch.int64, device="cpu")
        received = torch.empty_like(sent)
        self.exchange(sent, [], received, [])()
        columns: list[list[int]] = received.T.tolist()
        return columns

    def _gather(self, own: str) -> list[str]:
        """Each rank's text. Only for ranks that have just agreed."""
        text = torch.tensor(list(own.encode(errors="replace")), dtype=torch.uint8, device="cpu")
        lengths, _, _ = self._swap([(len(text), 0, 0)] * self.size)
        received = text.new_empty(sum(lengths))
        self.exchange(text.repeat(self.size), [len(text)] * self.size, received, lengths)()
        return [bytes(part.tolist()).decode() for part in torch.split(received, lengths)]

    def next_step(self) -> int:
        """An even number for `agree`. The caller may use the one after it too."""
        with self.together():
            self._steps += 2
        return self._steps

    def on_all(self, work: Callable[[], _Result]) -> _Result:
        """Does this rank's share of some work, and raises if that of any rank has failed."""
        step, failure = -self.next_step(), None
        try:
            result = work()
        except Exception as error:
            failure = error
        with self.together():
            self.agree(step, failure)
        return result

    def share(self, own: Any) -> list[Any]:
        """Each rank's value, which must fit JSON."""
        step, text = 1 - self.next_step(), json.dumps(own)
        with self.together():
            self.agree(step, None)
            return [json.loads(theirs) for theirs in self._gather(text)]

    def agree(self, step: int, failure: Exception | None, numbers: Sequence[int] = ()) -> list[int]:
        """Checks that all ranks are at this step, and hands each its entry of `numbers`. Returns those for this rank.

        If any has a failure, all raise.
        """
        steps, failed, theirs = self._swap([(step, int(failure is not None), n) for n in numbers or [0] * self.size])
        if len(set(steps)) > 1:
            other = next(rank for rank, their_step in enumerate(steps) if their_step != step)
            self._raise_lost(f"ranks {self.rank} and {other} are out of step: all must make their calls in one order")
        if any(failed):
            reports = self._gather(f"{type(failure).__name__} {failure}")
            name, message = reports[failed.index(1)].split(" ", 1)
            shared: Exception = failure or getattr(errors, name, errors.Error)(f"on rank {failed.index(1)}: {message}")
            self._shared_failures[threading.get_ident()] = shared
            raise shared
        return theirs

    def exchange(self, sent: Tensor, sent_counts: list[int], received: Tensor, counts: list[int]) -> Callable[[], None]:
        """Starts an all-to-all of rows whose counts are agreed, and returns what waits for it."""
        if sent.is_cuda:
            # In the order of the current stream, so that it cannot cross a collective of DDP's.
            with self._watched():
                dist.all_to_all_single(received, sent, counts, sent_counts, self._given)
            return lambda: None
        with self._watched():
            number = self._own.start(sent, sent_counts, received, counts)

        def wait() -> None:
            with self._watched():
                self._own.wait(number)

        return wait
