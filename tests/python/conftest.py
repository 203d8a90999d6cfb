"""The tests run on cuda:0 if there is one, real or simulated, and otherwise on the CPU."""

import ctypes
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import featcache as fc


@pytest.fixture
def device():
    return "cuda:0" if fc.num_gpus() > 0 else "cpu"


@pytest.fixture
def table():
    return np.random.default_rng(0).standard_normal((500, 12), dtype=np.float32)


@pytest.fixture
def file(tmp_path, table):
    np.save(tmp_path / "table.npy", table)
    return tmp_path / "table.npy"


@pytest.fixture
def generated(tmp_path):
    """Makes a dataset of that many nodes."""

    def generate(nodes, *options):
        program = os.environ.get("FEATCACHE_PROGRAM", "featcache")
        command = [program, "generate", tmp_path / "generated", "--nodes", str(nodes), *options]
        subprocess.run(command, check=True, capture_output=True)
        return tmp_path / "generated"

    return generate


@pytest.fixture
def cached(device):
    """Stacks the device's caches over a feature."""

    def stack(feature):
        host = fc.HostCache(feature, "8KiB")
        return host if device == "cpu" else fc.GpuCache(host, "4KiB", device=0)

    return stack


@pytest.fixture
def cudart():
    if fc.num_gpus() == 0:
        pytest.skip("there is no GPU")
    return ctypes.CDLL(fc._native.__file__)  # Its dependencies are searched too.


@pytest.fixture
def new_stream(cudart):
    """Makes streams that do not synchronise with the default one."""

    def make():
        handle = ctypes.c_void_p()
        assert cudart.cudaStreamCreateWithFlags(ctypes.byref(handle), 1) == 0
        return handle.value

    return make


@pytest.fixture
def run_script():
    def run(source, *arguments):
        source = "import sys, numpy as np, featcache as fc\n" + textwrap.dedent(source)
        command = [sys.executable, "-c", source, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
