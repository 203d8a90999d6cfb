"""The main job and fio in turn on the same file. Disks are noisy, so the figure to read is their ratio."""

import json
import os
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from comparison import Comparison, markdown

import featcache as fc

TOOLS = Path(__file__).resolve().parent.parent / "build/tools"
BATCHES_IN_FLIGHT = 4
FIO = "fio, 4 KiB, depth 128"

Report = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    dataset: Path
    batch_size: int
    #: Per epoch. The second epoch is the one that is timed.
    batches: int
    target: float


def json_from(command: Sequence[object]) -> Report:
    # The tuning of malloc is for the peers.
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    result = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, check=True, env=environment)
    report: Report = json.loads(result.stdout)
    return report


def fio(dataset: Path, pattern: str) -> Report:
    name = str(dataset / "features.npy").replace(":", "\\:")  # To fio, a colon separates files.
    options = f"--readonly {pattern} --ioengine=io_uring --direct=1 --runtime=3 --time_based"
    report = json_from(["fio", "--name=peer", f"--filename={name}", "--output-format=json", *options.split()])
    reads: Report = report["jobs"][0]["read"]
    return reads


def fio_iops(dataset: Path) -> float:
    return float(fio(dataset, "--rw=randread --bs=4k --iodepth=128")["iops"])


def run_job(work: Workload, *options: object) -> Report:
    sizes = ["--batch-size", work.batch_size, "--batches", work.batches, "--epochs", 2]
    report = json_from([TOOLS / "featcache-bench", work.dataset, "--device", "cpu", "--json", *sizes, *options])
    assert report["direct_io"], "the page cache would help; put the datasets on a file system with O_DIRECT"
    return report


def speed(report: Report, epoch: int = -1) -> float:
    return float(report["epochs"][epoch]["rows"] / report["epochs"][epoch]["seconds"])


def hit_rate(report: Report) -> float:
    return float(1 - report["epochs"][-1]["misses"] / report["epochs"][-1]["rows"])


def amplification(report: Report) -> float:
    return float(report["epochs"][-1]["disk_bytes"] / (report["epochs"][-1]["rows"] * report["row_bytes"]))


def memory_bound(report: Report) -> float:
    """What a loader may take: its cache, the graph, the seeds, 100 MB, and the rows of five batches."""
    batches = (BATCHES_IN_FLIGHT + 1) * report["max_batch_rows"] * report["row_bytes"]
    seeds = 24 * (report["num_nodes"] // 10)  # A tenth of a generated graph's nodes are seeds.
    return float(report["tiers"][0]["capacity_bytes"] + report["graph_bytes"] + seeds + 100e6 + batches)


def against_fio(name: str, rounds: Sequence[tuple[float, float, float]], target: float) -> Comparison:
    """Each round is rows per second, disk bytes per row byte, and fio's reads per second."""
    rows, bytes_per_byte, iops = map(median, zip(*rounds, strict=True))
    ours = f"{rows / 1e3:,.0f}k rows/s at {bytes_per_byte:.1f} disk bytes per row byte"
    return Comparison(name, FIO, ours, f"{iops / 1e3:.0f}k IOPS", [one[0] / one[2] for one in rounds], target)


def sparse_cold_reads(dataset: Path, rounds: int) -> Comparison:
    rows, random = fc.DiskFeature(dataset / "features.npy"), np.random.default_rng(0)
    table = np.load(dataset / "features.npy", mmap_mode="r")
    check = random.integers(len(table), size=100)
    assert np.array_equal(rows.read(check), table[check])

    def one_round() -> tuple[float, float, float]:
        before, start, delivered = rows.stats().tiers[0].disk_bytes, time.perf_counter(), 0
        pending = deque(rows.read_async(random.integers(len(table), size=1024)) for _ in range(2))
        while pending:
            delivered += len(pending.popleft().wait())
            if time.perf_counter() - start < 3:
                pending.append(rows.read_async(random.integers(len(table), size=1024)))
        seconds, read = time.perf_counter() - start, rows.stats().tiers[0].disk_bytes - before
        return delivered / seconds, read / (delivered * table[0].nbytes), fio_iops(dataset)

    return against_fio("Sparse cold reads, no cache", [one_round() for _ in range(rounds)], 0.9)


VARIANTS = {
    "Default": [],
    "No scan": ["--no-sweeps"],
    "No lookahead": ["--lookahead", "0"],
    "Warm start": ["--warm-start"],
}


class DiskResults:
    def __init__(self, workloads: Sequence[Workload], rounds: int) -> None:
        self.workloads = workloads
        self.reports: dict[tuple[Workload, str], list[Report]] = {}
        self.iops: dict[Workload, list[float]] = {}
        for work in workloads:
            assert run_job(Workload(work.name, work.dataset, work.batch_size, 20, 0), "--verify")["verified"]
            for _ in range(rounds):
                self.iops.setdefault(work, []).append(fio_iops(work.dataset))
                for variant, options in VARIANTS.items():
                    self.reports.setdefault((work, variant), []).append(run_job(work, *options))

    def comparisons(self) -> Iterator[Comparison]:
        for work in self.workloads:
            runs = zip(self.reports[work, "Default"], self.iops[work], strict=True)
            yield against_fio(work.name, [(speed(run), amplification(run), iops) for run, iops in runs], work.target)

    def table(self) -> str:
        def row(work: Workload, variant: str, runs: list[Report]) -> list[str]:
            last = [run["epochs"][-1] for run in runs]
            return [
                work.name if variant == "Default" else "",
                variant,
                f"{median(speed(run, 0) for run in runs) / 1e3:,.0f}k / {median(map(speed, runs)) / 1e3:,.0f}k",
                f"{median(map(amplification, runs)):.1f}",
                f"{median(map(hit_rate, runs)):.1%}",
                f"{median(epoch['page_faults'] / epoch['batches'] for epoch in last):.1f}",
                f"{max(run['peak_rss_bytes'] for run in runs) / 1e6:,.0f} / {memory_bound(runs[0]) / 1e6:,.0f}",
            ]

        heading = ["Workload", "Options", "Rows/s, epoch 1 / 2", "Disk bytes per row byte", "Hit rate"]
        heading += ["Page faults a batch", "Peak MB / bound"]
        return markdown(heading, (row(*key, runs) for key, runs in self.reports.items()))
