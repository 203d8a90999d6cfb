"""Chooses the CUDA runtime, before the native module is loaded.

A process loads one library of each name. Were the toolkit's runtime first, torch would be given it in place of the one
that pip installed for it, which may be newer. So that one is loaded here, whichever package is imported first.
"""

import contextlib
import ctypes
import glob
import os
import sys


def _is_loaded(name: str) -> bool:
    try:
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


for _folder in sys.path:
    for _library in glob.glob(os.path.join(glob.escape(str(_folder)), "nvidia", "*", "lib", "libcudart.so.[0-9][0-9]")):
        if not _is_loaded(os.path.basename(_library)):
            with contextlib.suppress(OSError):
                ctypes.CDLL(_library)
