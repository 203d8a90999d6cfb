"""Runs featcache and its peers in turn, on the same inputs and threads, and writes the tables and the chart."""

import argparse
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import torch
from comparison import Comparison, draw_chart, table_of
from disk_workload import TOOLS, DiskResults, Workload, sparse_cold_reads
from hit_rates import hit_rate_table
from peer_kernels import compare_kernels
from training_epoch import compare_training

import featcache as fc

ROOT = Path(__file__).resolve().parent.parent
PARTS = ["disk", "hits", "kernels", "training"]


def dataset(folder: Path, nodes: int) -> Path:
    if not folder.exists():
        print(f"generating {folder} ({nodes * 620 / 1e9:.1f} GB)", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([TOOLS / "featcache", "generate", folder, "--nodes", str(nodes)], stdout=sys.stderr, check=True)
    return folder


def write_into_docs(tables: dict[str, str]) -> None:
    page = ROOT / "docs/performance.md"
    text = page.read_text()
    for name, table in tables.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{start}{table}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "build/datasets", help="on the disk to measure; 7 GB")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--only", choices=PARTS)
    selection.add_argument("--write-docs", action="store_true", help="replace the tables and the chart in docs/")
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
    if "disk" in parts or "hits" in parts:
        large = dataset(folder / "large", 10_000_000)
        workloads = [
            Workload("Large workload", large, 1024, 120, 3),
            Workload("Standard workload", standard, 1024, 98, 4),
            Workload("Small batches", standard, 128, 400, 3),
        ]
    if "hits" in parts:
        tables["hits"] = hit_rate_table(workloads)
    if "disk" in parts:
        disk = DiskResults(workloads, rounds)
        tables["disk"] = disk.table()
        record([*disk.comparisons(), sparse_cold_reads(large, rounds)])
    if "kernels" in parts:
        record(compare_kernels(fc.Dataset.open(standard), rounds))
    if "training" in parts:
        record(compare_training(standard, rounds))

    if results:
        tables["peers"] = table_of(results)
    print(*tables.values(), sep="\n\n", flush=True)
    if not results:
        return
    chart = ROOT / ("docs" if arguments.write_docs else "build") / "performance.svg"
    draw_chart(results, chart)
    if arguments.write_docs:
        write_into_docs(tables)
    print(f"\nThe chart is {chart}.")


if __name__ == "__main__":
    main()
