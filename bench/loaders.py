"""The PyG loader beside the native one, in rows a second from the disk, on the standard workload."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

import featcache as fc
import featcache.pyg as fcg
import featcache.torch as fct

FANOUTS = [10, 10]


def timed_epoch(loader: Iterable[Any], rows: fc.Feature) -> tuple[float, float]:
    """Rows a second, and disk bytes for each byte of rows."""
    before, start, count, size = rows.stats().tiers[-1].disk_bytes, time.perf_counter(), 0, 0
    for batch in loader:
        count, size = count + len(batch.x), size + batch.x.nbytes
    return count / (time.perf_counter() - start), (rows.stats().tiers[-1].disk_bytes - before) / size


def compare(dataset: Path, rounds: int) -> None:
    ours, theirs = fc.Dataset.open(dataset), fc.Dataset.open(dataset)
    assert ours.features is not None and theirs.features is not None
    native_rows, pyg_rows = (fc.HostCache(disk, "10%", pinned=False) for disk in (ours.features, theirs.features))
    seeds = torch.tensor(ours.train).long()
    stores = fcg.FeatureStore({"x": pyg_rows}), fcg.GraphStore(theirs.graph)
    loaders: dict[str, tuple[Iterable[Any], fc.Feature]] = {
        "featcache.torch": (fct.Loader(ours.graph, native_rows, seeds, FANOUTS), native_rows),
        "featcache.pyg": (fcg.NeighborLoader(stores, FANOUTS, seeds, batch_size=1024, shuffle=True), pyg_rows),
    }
    epochs = [[timed_epoch(*loader) for loader in loaders.values()] for _ in range(1 + rounds)][1:]
    for name, own in zip(loaders, zip(*epochs, strict=True), strict=True):
        speed, disk_bytes = map(statistics.median, zip(*own, strict=True))
        print(f"{name}: {speed / 1e3:,.0f}k rows/s, {disk_bytes:.1f} disk bytes per row byte")
    ratios = [pyg[0] / native[0] for native, pyg in epochs]
    print(f"ratio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the featcache program")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        dataset = Path(folder) / "standard"
        subprocess.run([arguments.program, "generate", dataset, "--nodes", "1000000"], check=True, capture_output=True)
        compare(dataset, arguments.rounds)


if __name__ == "__main__":
    main()
