"""Finishes updates in a worker of `multiprocessing`, which ends without running the library's exit handlers."""

import os
import sys

from featcache import _native

_prepared_process: int | None = None
_ending_process: int | None = None


def _flush() -> None:
    global _ending_process
    _ending_process = os.getpid()
    _native.flush_before_exit()


def prepare_for_updates() -> bool:
    """Returns whether that flush has happened already. The worker's other threads may run on after it."""
    global _prepared_process
    process, workers = os.getpid(), sys.modules.get("multiprocessing")
    if process != _prepared_process and workers and workers.parent_process() is not None:
        from multiprocessing.util import Finalize

        Finalize(None, _flush, exitpriority=-1000)
        _prepared_process = process
    return process == _ending_process
