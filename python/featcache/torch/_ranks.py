"""Collectives in which every rank learns of another's failure, in place of waiting for it."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import _get_default_store

from featcache import errors

#: A torch.distributed process group, or None for the whole job.
Group: TypeAlias = Any
#: By their members, who all count alike.
_groups_made: Counter[str] = Counter()


class RankError(errors.Error, ConnectionError):
    """Another rank has ended, has not come in time, or is making a different call. The table is then unusable."""


class Ranks:
    """The members of a group, with a gloo group of their own: that has a timeout, and never waits for a device."""

    def __init__(self, group: Group, timeout: float) -> None:
        if not dist.is_available() or not dist.is_initialized():
            raise errors.ValueError("a ShardedTable needs torch.distributed; call init_process_group first")
        if not (math.isfinite(timeout) and timeout >= 1e-3):
            raise errors.ValueError(f"the timeout is {timeout}, but must be a positive number of seconds")
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise errors.ValueError("this process is not a member of the group")
        self._given = dist.group.WORLD if group is None else group
        self._timeout = timeout
        self._lost: str | None = None
        self.has_nccl = "nccl" in dist.get_backend(self._given)
        # `new_group` would need the processes outside the group too, and its groups last as long as the job.
        members = ",".join(map(str, dist.get_process_group_ranks(self._given)))
        _groups_made[members] += 1
        store = dist.PrefixStore(f"featcache/{members}/{_groups_made[members]}", _get_default_store())
        with self._watched():
            self._own: Any = dist.ProcessGroupGloo(store, self.rank, self.size, timedelta(seconds=timeout))

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        if self._lost is None:
            try:
                yield
            except RuntimeError as error:
                self._lost = f"a rank has ended, or has not come within {self._timeout:g} s: {error}"
                raise RankError(self._lost) from error
        else:
            raise RankError(self._lost)

    def _swap(self, entries: Sequence[tuple[int, int, int]]) -> list[list[int]]:
        """Hands each rank its entry, and returns the columns of those for this one. Every such message has one size,
        so that ranks which are out of step can be told so: gloo ends the process if sizes differ."""
        sent = torch.tensor(entries, dtype=torch.int64, device="cpu")
        received = torch.empty_like(sent)
        self.exchange(sent, [], received, [])()
        columns: list[list[int]] = received.T.tolist()
        return columns

    def gather(self, own: str) -> list[str]:
        """Each rank's text. Only for ranks that have just agreed."""
        text = torch.tensor(list(own.encode(errors="replace")), dtype=torch.uint8, device="cpu")
        lengths, _, _ = self._swap([(len(text), 0, 0)] * self.size)
        received = text.new_empty(sum(lengths))
        self.exchange(text.repeat(self.size), [len(text)] * self.size, received, lengths)()
        return [bytes(part.tolist()).decode() for part in received.split(lengths)]

    def agree(self, step: int, failure: Exception | None, numbers: Sequence[int] = ()) -> list[int]:
        """Checks that all ranks are at this step, and hands each its entry of `numbers`. Returns those for this rank.

        If any has a failure, all raise.
        """
        steps, failed, theirs = self._swap([(step, int(failure is not None), n) for n in numbers or [0] * self.size])
        if len(set(steps)) > 1:
            other = next(rank for rank, their_step in enumerate(steps) if their_step != step)
            self._lost = f"ranks {self.rank} and {other} are out of step: all must read, and take batches, in one order"
            raise RankError(self._lost)
        if any(failed):
            reports = self.gather(f"{type(failure).__name__} {failure}")
            name, message = reports[failed.index(1)].split(" ", 1)
            raise failure or getattr(errors, name, errors.Error)(f"on rank {failed.index(1)}: {message}")
        return theirs

    def exchange(self, sent: Tensor, sent_counts: list[int], received: Tensor, counts: list[int]) -> Callable[[], None]:
        """Starts an all-to-all of rows whose counts are agreed, and returns what waits for it."""
        if sent.is_cuda:
            # In the order of the current stream, so that it cannot cross a collective of DDP's.
            with self._watched():
                dist.all_to_all_single(received, sent, counts, sent_counts, self._given)
            return lambda: None
        with self._watched():
            work = self._own.alltoall_base(received, sent, counts, sent_counts)

        def wait() -> None:
            with self._watched():
                work.wait()

        return wait
