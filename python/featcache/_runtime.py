"""Chooses the CUDA and C++ runtimes, before the native module is loaded.

A process loads one library of each name. Were the system's first, packages that are imported later would be given it in
place of the newer one that pip or conda installed for them.
"""

import contextlib
import ctypes
import glob
import os
import sys


def _load_unless_loaded(name: str, path: str) -> None:
    try:
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path)


def _prefer_pips_cuda_runtime() -> None:
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(str(folder)), "nvidia/*/lib/libcudart.so.[0-9][0-9]")):
            _load_unless_loaded(os.path.basename(path), path)


def _prefer_a_newer_cpp_runtime() -> None:
    def newest(folders: str) -> str:
        return max(glob.glob(f"{folders}/libstdc++.so.6.0.[0-9][0-9]"), key=os.path.basename, default="")

    own = newest(glob.escape(os.path.join(sys.base_prefix, "lib")))
    if own and all(
        os.path.basename(own) > os.path.basename(newest(system)) for system in ("/usr/lib*", "/usr/lib/*-gnu")
    ):
        _load_unless_loaded("libstdc++.so.6", own)


_prefer_pips_cuda_runtime()
_prefer_a_newer_cpp_runtime()
