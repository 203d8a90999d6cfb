"""A gloo group that torch.distributed does not know of: it has its own timeout, and ends with its owner."""

import contextlib
import ctypes
import os
import time
from collections import Counter
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

#: Python sees Ctrl-C only between waits.
_SLICE = timedelta(seconds=0.1)
_SECONDS_TO_CLOSE = 2
#: By their members, who all count alike.
_groups_made: Counter[str] = Counter()


class Connections:
    """`new_group` would need the processes outside the group too. Failures are gloo's RuntimeErrors."""

    def __init__(self, members: list[int], rank: int, timeout: float) -> None:
        name = ",".join(map(str, members))
        _groups_made[name] += 1
        shared = dist.distributed_c10d._get_default_store()
        store = dist.PrefixStore(f"featcache/{name}/{_groups_made[name]}", shared)  # type: ignore[attr-defined]
        self._group: Any = dist.ProcessGroupGloo(store, rank, len(members), timedelta(seconds=timeout))
        self._process = os.getpid()
        self._started = 0
        self._pending: dict[int, Any] = {}
        #: Set by another thread, to end a wait.
        self.is_given_up = False

    def start(self, sent: Tensor, sent_counts: list[int], received: Tensor, counts: list[int]) -> int:
        """An all-to-all of rows, in equal parts if there are no counts. Returns its number."""
        for number, work in list(self._pending.items()):
            if work.is_completed():
                self._finish(number)
        self._started += 1
        self._pending[self._started] = self._group.alltoall_base(received, sent, counts, sent_counts)
        return self._started

    def wait(self, number: int) -> None:
        while number in self._pending:
            if self.is_given_up:
                raise RuntimeError("this rank has given up")
            if self._completes(number):
                self._finish(number)

    def _finish(self, number: int) -> None:
        """Raises its error."""
        self._pending.pop(number).wait()

    def _completes(self, number: int) -> bool:
        with contextlib.suppress(RuntimeError):
            self._pending[number].wait(_SLICE)
        return bool(self._pending[number].is_completed())

    def close(self) -> None:
        """Must precede the interpreter's end, as gloo's threads abort the process if they free a tensor after that."""
        deadline, idle = time.monotonic() + _SECONDS_TO_CLOSE, os.getpid() == self._process
        for number in self._pending:
            while idle and not self._completes(number):
                idle = time.monotonic() < deadline
        if not idle:  # Dropping the group would wait for its threads.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._group, self._pending)))
        self._group, self._pending = None, {}
