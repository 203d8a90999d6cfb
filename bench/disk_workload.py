"""Runs the standard workload and fio in turn on the same file, and compares them.

Disks are noisy, so the figure to read is the ratio: rows delivered per second over fio's 4 KiB random reads per second.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / "build/tools"
BATCHES_IN_FLIGHT = 4
CASES = {
    "standard": [],
    "standard, no merging": ["--merge-gap", "0"],
    "standard, pread": ["--io-backend", "pread"],
    "standard, lru": ["--policy", "lru"],
    "batches of 128": ["--batch-size", "128", "--batches", "150"],
}

Report = dict[str, Any]


def json_from(command: list[str | Path]) -> Report:
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode != 0:
        sys.exit(result.returncode)
    report: Report = json.loads(result.stdout)
    return report


def fio_iops(file: str) -> float:
    name = file.replace(":", "\\:")  # To fio, a colon separates files.
    options = "--readonly --rw=randread --bs=4k --iodepth=128 --ioengine=io_uring --direct=1 --runtime=3 --time_based"
    report = json_from(["fio", "--name=peer", f"--filename={name}", "--output-format=json", *options.split()])
    return float(report["jobs"][0]["read"]["iops"])


def memory_bound(report: Report) -> float:
    """What a loader may take: its cache, the graph, 100 MB, and the rows of the batches in flight and one more."""
    batches = (BATCHES_IN_FLIGHT + 1) * report["max_batch_rows"] * report["row_bytes"]
    return float(report["tiers"][0]["capacity_bytes"] + report["graph_bytes"] + 100e6 + batches)


def table_row(name: str, runs: list[tuple[Report, float]]) -> str:
    epochs = [report["epochs"][-1] for report, _ in runs]
    speeds = [epoch["rows"] / epoch["seconds"] for epoch in epochs]
    ratios = [speed / iops for speed, (_, iops) in zip(speeds, runs, strict=True)]
    last = runs[-1][0]
    cache = last["tiers"][0]
    amplification = statistics.median(epoch["disk_bytes"] / (epoch["rows"] * last["row_bytes"]) for epoch in epochs)
    cells = [
        name,
        f"{statistics.median(speeds) / 1e3:,.0f}k",
        f"{statistics.median(iops for _, iops in runs) / 1e3:,.0f}k",
        f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})",
        f"{amplification:.1f}",
        f"{cache['hits'] / (cache['hits'] + cache['misses']):.1%}",
        f"{max(report['peak_rss_bytes'] for report, _ in runs) / 1e6:.0f} / {memory_bound(last) / 1e6:.0f} MB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--dataset", type=Path, default=ROOT / "build/standard", help="generated if it is missing")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    dataset = arguments.dataset.absolute()
    if not dataset.exists():
        print(f"generating {dataset} (620 MB)", file=sys.stderr)
        subprocess.run([TOOLS / "featcache", "generate", dataset], stdout=sys.stderr, check=True)
    features = json_from([TOOLS / "featcache", "info", dataset, "--json"])["features"]["path"]

    print("| case | rows/s | fio IOPS | rows per IOP | disk bytes per row byte | hit rate | peak memory / bound |")
    print("|---|---|---|---|---|---|---|")
    bench: list[str | Path] = [TOOLS / "featcache-bench", dataset, "--device", "cpu", "--epochs", "2", "--json"]
    for name, options in CASES.items():
        runs = [(json_from([*bench, *options]), fio_iops(features)) for _ in range(arguments.rounds)]
        print(table_row(name, runs), flush=True)


if __name__ == "__main__":
    main()
