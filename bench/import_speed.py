"""Imports a CSV of edges in turn with pandas and SciPy, and then one ten times as large within 1 GiB."""

import argparse
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas
import scipy.sparse
from comparison import markdown

ROOT = Path(__file__).resolve().parent.parent
EDGES_PER_NODE = 20


def edge_file(folder: Path, edges: int) -> Path:
    """A power-law graph like the standard workload's, in no order."""
    path = folder / f"edges-{edges}.csv"
    if path.exists():
        return path
    random, partial = np.random.default_rng(0), path.with_suffix(".partial")
    nodes = random.permutation(edges // EDGES_PER_NODE)
    places = 10 ** np.arange(len(str(len(nodes))))[::-1]
    # Each node's digits, with zero bytes in place of leading zeros, and then a separator.
    shown = (nodes[:, None] >= places) | (places == 1)
    digits = np.pad(((nodes[:, None] // places % 10 + ord("0")) * shown).astype(np.uint8), ((0, 0), (0, 1)))
    with partial.open("wb") as file:
        for first in range(0, edges, 1 << 20):
            text = digits[(random.random((min(1 << 20, edges - first), 2)) ** 3.52 * len(nodes)).astype(np.int64)]
            text[:, :, -1] = ord(","), ord("\n")
            file.write(text.tobytes().replace(b"\0", b""))
    return partial.rename(path)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def import_edges(file: Path, out: Path) -> int:
    """Returns its peak memory. That of wait4 would include this process's."""
    shutil.rmtree(out, ignore_errors=True)
    command: list[str | Path] = [ROOT / "build/tools/featcache", "import", out, "--edges", file, "--memory", "1GiB"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            _, found, rest = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")
            peak = int(rest.split()[0]) * 1024 if found else peak
            time.sleep(0.01)
    assert process.returncode == 0
    return peak


def with_pandas(file: Path) -> Any:
    edges = pandas.read_csv(file, header=None, dtype=np.int32).to_numpy()
    nodes = int(edges.max()) + 1
    return scipy.sparse.coo_matrix((np.ones(len(edges), np.int32), edges.T), (nodes, nodes)).tocsc()


def check_equal(out: Path, theirs: Any) -> None:
    indices = np.load(out / "indices.npy")
    ours = scipy.sparse.csc_matrix(
        (np.ones(len(indices), np.int32), indices, np.load(out / "indptr.npy")), theirs.shape
    )
    ours.sum_duplicates()
    assert (ours != theirs).nnz == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench import", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "build/datasets", help="on the disk to measure; 10 GB")
    parser.add_argument("--edges", type=int, default=20_000_000)
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    small, large = (edge_file(arguments.data, factor * arguments.edges) for factor in (1, 10))
    out, rounds = arguments.data / "imported", []
    for number in range(3):
        theirs, matrix = timed(lambda: with_pandas(small))
        ours, peak = timed(lambda: import_edges(small, out))
        if number == 0:
            check_equal(out, matrix)
        rounds.append((theirs, ours, peak, *timed(lambda: import_edges(large, out))))
        assert np.load(out / "indptr.npy", mmap_mode="r")[-1] == 10 * arguments.edges
        shutil.rmtree(out)

    def ratio(over: int, under: int) -> str:
        ratios = [figures[over] / figures[under] for figures in rounds]
        return f"**{median(ratios):.1f}** ({min(ratios):.1f} to {max(ratios):.1f})"

    theirs, ours, peak, larger, larger_peak = map(median, zip(*rounds, strict=True))
    rows = [
        [f"{arguments.edges:,}", "pandas and SciPy", f"{theirs:.2f}", "", ""],
        ["", "featcache", f"{ours:.2f}", f"{peak / 1e6:.0f}", f"{ratio(0, 1)} times as fast"],
        [
            f"{10 * arguments.edges:,}",
            "featcache",
            f"{larger:.1f}",
            f"{larger_peak / 1e6:.0f}",
            f"{ratio(3, 1)} times as long",
        ],
    ]
    print(markdown(["Edges", "Program", "Seconds", "Peak MB", "Ratio (range)"], rows))


if __name__ == "__main__":
    main()
