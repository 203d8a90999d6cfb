"""Runs featcache and its peers in turn, on the same inputs and threads, and writes the tables and the chart."""

import argparse
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import torch
from comparison import Comparison, table_of
from disk_workload import TOOLS, DiskResults, Workload, sparse_cold_reads
from hit_rates import hit_rate_table
from memory_speed import Job, draw_chart, measure, memory_speed_table
from peer_kernels import compare_kernels
from training_epoch import compare_training

import featcache as fc

ROOT = Path(__file__).resolve().parent.parent
PARTS = ["memory", "disk", "hits", "kernels", "training"]


def dataset(folder: Path, nodes: int, width: int = 128) -> Path:
    if not folder.exists():
        print(f"generating {folder} ({nodes * (108 + 4 * width) / 1e9:.1f} GB)", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        sizes = ["--nodes", str(nodes), "--width", str(width)]
        subprocess.run([TOOLS / "featcache", "generate", folder, *sizes], stdout=sys.stderr, check=True)
    return folder


def write_into_docs(tables: dict[str, str]) -> None:
    page = ROOT / "docs/performance.md"
    text = page.read_text()
    for name, table in tables.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        if not start:
            continue  # It is only printed.
        text = f"{before}{start}{table}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "build/datasets", help="on the disk to measure; 20 GB")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--beside", type=Path, metavar="PROGRAM", help="another build's featcache-bench, to run too")
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--only", choices=PARTS)
    selection.add_argument("--write-docs", action="store_true", help="replace the marked tables and the chart in docs/")
    arguments = parser.parse_args()
    parts, rounds, folder = [arguments.only] if arguments.only else PARTS, arguments.rounds, arguments.data.absolute()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    torch.set_num_threads(fc.num_threads())

    results: list[Comparison] = []
    tables = {}

    def record(comparisons: Iterable[Comparison]) -> None:
        for one in comparisons:
            print(f"{one.work}: {one.ratio:.2f}", file=sys.stderr)
            results.append(one)

    standard = dataset(folder / "standard", 1_000_000)
    if parts != ["kernels"]:
        large = dataset(folder / "large", 10_000_000)
        workloads = [
            Workload("Large workload", large, 1024, 120, 3),
            Workload("Standard workload", standard, 1024, 98, 4),
            Workload("Small batches", standard, 128, 400, 3),
        ]
    if "memory" in parts:
        short_rows = dataset(folder / "short-rows", 10_000_000, 32)
        jobs = [
            Job("Large", large, 120),
            Job("Deep", large, 24, "15,10,5"),
            Job("Wide", dataset(folder / "wide", 1_000_000, 1024), 30),
            Job("Large with rows of 128 bytes", short_rows, 240, cache="512MB", baseline=large),
        ]
        measured = {job: measure(job, rounds, arguments.beside) for job in jobs}
        tables["memory"] = memory_speed_table(measured)
        draw_chart(measured, ROOT / ("docs" if arguments.write_docs else "build") / "performance.svg")
    if "hits" in parts:
        tables["hits"] = hit_rate_table(workloads)
    if "disk" in parts:
        disk = DiskResults(workloads, rounds)
        tables["disk"] = disk.table()
        record([*disk.comparisons(), sparse_cold_reads(large, rounds)])
    if "kernels" in parts:
        record(compare_kernels(fc.Dataset.open(standard), rounds))
    if "training" in parts:
        record(compare_training(standard, large, rounds))

    if results:
        tables["peers"] = table_of(results)
    print(*tables.values(), sep="\n\n", flush=True)
    if arguments.write_docs:
        write_into_docs(tables)


if __name__ == "__main__":
    main()
