"""The entry points of the two programs, which a wheel keeps inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these, which the program would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(__file__).with_name(name)
    os.execv(program, [str(program), *sys.argv[1:]])


def featcache() -> NoReturn:
    os.environ.setdefault("FEATCACHE_PYTHON", sys.executable)  # It reads Parquet for the program.
    _become("featcache")


def featcache_bench() -> NoReturn:
    _become("featcache-bench")
