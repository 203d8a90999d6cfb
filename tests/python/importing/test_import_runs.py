"""Whole imports: their memory, their ends, and real graphs."""

import json
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

GRAPHS = Path(os.environ.get("FEATCACHE_TEST_GRAPHS", Path(__file__).parents[4] / "shared/data")).absolute()
TOLOKERS = f"{GRAPHS}/files/tolokers.npz:"
CORA = GRAPHS / "files/cora.content"


@pytest.mark.parametrize(
    ("options", "nodes", "edges"),
    [
        ({"edges": GRAPHS / "files/soc-Slashdot0902.txt.gz", "random_features": 4}, 82_168, 948_464),
        ({"edges": GRAPHS / "files/facebook_edges.csv", "random_features": 9, "dtype": "bfloat16"}, 22_470, 171_002),
        ({"edges": GRAPHS / "files/ca-CondMat.mtx", "random_features": 4, "dtype": "float16"}, 23_133, 2 * 93_497 - 58),
        ({"edges": GRAPHS / "files/cora.cites", "features": CORA, "labels": CORA, "relabel": True}, 2708, 5429),
        ({"from_": GRAPHS / "MUTAG"}, 3371, 7442),
        (
            {"edges": TOLOKERS + "edges", "features": TOLOKERS + "node_features", "labels": TOLOKERS + "node_labels"}
            | {"train": TOLOKERS + "train_masks", "split": 3},
            11_758,
            519_000,
        ),
    ],
    ids=["Slashdot", "Facebook", "CondMat", "Cora", "MUTAG", "Tolokers"],
)
def test_a_real_graph_is_imported_and_verified(imported, options, nodes, edges):
    if not Path(str(next(iter(options.values()))).split(".npz")[0]).parent.exists():
        pytest.skip(f"there is no {GRAPHS}")
    graph = imported(**options).graph
    assert (graph.num_nodes, graph.num_edges) == (nodes, edges)
    command = [imported.program + "-bench", "out", "--verify", "--json", "--device", "cpu", "--batches", "3"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["verified"]


@pytest.fixture
def many_edges(imported):
    edges = np.random.default_rng(0).integers(3_000_000, size=(2, 6_000_000), dtype=np.int32)
    edges[1, ::3] = 7
    imported.write("e.npy", edges)
    return edges


def peak_bytes(command):
    """The peak that wait4 reports includes this process's own, so the program's is read while it runs."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            _, found, rest = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
            peak = int(rest.split()[0]) * 1024 if found else peak
            time.sleep(0.001)
    assert process.returncode == 0
    return peak


def test_a_graph_larger_than_the_memory_is_imported_within_it(imported, many_edges):
    np.lib.format.open_memmap("f.npy", "w+", ">f4", (3_000_000, 6), fortran_order=True).flush()
    options = {"edges": "e.npy", "features": "f.npy", "dtype": "float16", "memory": "64MiB"}
    assert 0 < peak_bytes(imported.command(options)) <= 64 << 20
    order = np.load("out/edge_ids.npy")
    assert np.array_equal(order, np.argsort(many_edges[1], kind="stable"))
    assert np.array_equal(np.load("out/indices.npy"), many_edges[0, order])
    imported.refuses("names", "--memory", edges="e.npy", relabel=True, memory="64MiB")
    imported.refuses("at least 64 MiB", edges="e.npy", memory="1MiB")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_import_shows_progress_and_when_stopped_leaves_the_old_dataset(imported, number):
    imported(edges=("e", "0 1\n"))
    screen, terminal = pty.openpty()
    command = imported.command({"edges": "e", "random_features": 500_000_000})
    with subprocess.Popen(command, stderr=terminal, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        os.close(terminal)
        assert b"reading edges [" in os.read(screen, 1000)
        process.send_signal(number)
    os.close(screen)
    assert process.returncode == -number
    assert sorted(os.listdir("out")) == ["featcache.json", "indices.npy", "indptr.npy"]
    assert number == signal.SIGKILL or sorted(os.listdir()) == ["e", "out"]


def test_a_full_disk_leaves_nothing_behind(imported):
    command = imported.command({"edges": ("e", "1 0\n0 1\n" * 50_000)})
    result = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (result.returncode, os.listdir()) == (1, ["e"])
    assert "cannot write" in result.stderr


def test_info_gives_the_degrees_and_check_finds_damage(imported):
    imported(edges=("e", "a b\nc b\nb a\n"), relabel=True)

    def info(*flags):
        return subprocess.run([imported.program, "info", "out", *flags], capture_output=True, text=True, check=False)

    figures = json.loads(info("--json").stdout)
    degrees = [figures[f"{kind}_in_degree"] for kind in ("mean", "median", "max")]
    assert (degrees, figures["nodes_without_in_edges"], figures["graph_bytes"]) == ([1, 1, 2], 1, 32 + 12 + 12)
    Path("out/node_names.txt").write_text("a\n")
    assert info().returncode == 0
    assert "1 names, but there are 3 nodes" in info("--check").stderr
