"""Quantised rows, `propagate` and `RowWriter`, each beside what it is measured against."""

import argparse
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from compare import ROOT, dataset
from comparison import Comparison, markdown, race, table_of
from disk_workload import amplification, json_from, speed
from memory_speed import Job

import featcache as fc

PARTS = ["loader", "spmm", "propagate", "writer"]
#: torch's operators for each codec: the one that packs a table, and the one that sums its bags.
FBGEMM = {
    "int8": ("embedding_bag_byte_prepack", "embedding_bag_byte_rowwise_offsets"),
    "int4": ("embedding_bag_4bit_prepack", "embedding_bag_4bit_rowwise_offsets"),
}


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def quantized_dataset(original: Path, codec: str) -> Path:
    """It shares the original's graph."""
    folder = original.with_name(f"{original.name}-{codec}")
    if not (folder / "features.npy").exists():
        folder.mkdir(exist_ok=True)
        for file in original.iterdir():
            if file.name != "features.npy" and not (folder / file.name).exists():
                (folder / file.name).symlink_to(file)
        rows = fc.DiskFeature(original / "features.npy")
        seconds = seconds_of(partial(fc.quantize, rows, folder / "features.npy", codec))
        print(f"quantised to {codec} at {rows.stats().tiers[0].disk_bytes / seconds / 1e6:,.0f} MB/s", file=sys.stderr)
    return folder


def loaders(large: Path, rounds: int) -> Iterator[Comparison]:
    targets = {"int8": 0.6, "int4": 0.9}
    jobs = [Job(codec, quantized_dataset(large, codec), 240, cache="512MB") for codec in targets]
    for job in jobs:
        assert job.run("--verify", "--batches", 8, "--epochs", 2)["verified"]
    in_memory, *quantized = zip(
        *([jobs[0].run("--in-memory", dataset=large), *(job.run() for job in jobs)] for _ in range(rounds)), strict=True
    )
    for (codec, target), runs in zip(targets.items(), quantized, strict=True):
        yield Comparison(
            f"Large workload as {codec}, fresh samples",
            "float32 from RAM",
            f"{median(map(speed, runs)) / 1e3:,.0f}k rows/s "
            f"at {median(map(amplification, runs)):.2f} disk bytes per row byte",
            f"{median(map(speed, in_memory)) / 1e3:,.0f}k rows/s",
            [speed(ours) / speed(theirs) for ours, theirs in zip(runs, in_memory, strict=True)],
            target,
        )


def products(standard: Path, rounds: int) -> Iterator[Comparison]:
    """Both sides pick a block's rows out of the whole table, and allocate their results."""
    data = fc.Dataset.open(standard)
    assert data.features is not None
    table = torch.from_numpy(np.load(standard / "features.npy"))
    sample = fc.sample(data.graph, np.array(data.train[:1024]), [10, 10])
    block = sample.blocks[0]
    ids, offsets = torch.from_numpy(sample.input_nodes[block.indices]), torch.from_numpy(block.indptr.copy())
    for codec, (pack, bag) in FBGEMM.items():
        rows = fc.HostCache(fc.Dataset.open(quantized_dataset(standard, codec)).features, "200%", pinned=False)  # type: ignore[arg-type]
        rows.warm_up(np.arange(len(table)))
        packed = getattr(torch.ops.quantized, pack)(table)
        ours = partial(fc.spmm, block, rows.acquire(sample.input_nodes))
        theirs = partial(
            getattr(torch.ops.quantized, bag), packed, ids, offsets.to(ids.dtype), include_last_offset=True
        )
        assert np.linalg.norm(ours() - theirs().numpy()) < 0.05 * np.linalg.norm(ours())
        yield race(f"SpMM from {codec} rows", 1, ours, {"torch's quantised `embedding_bag`": theirs}, rounds)


def resident_bytes(name: str) -> int:
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields[name].split()[0])


def propagation_table(standard: Path, scratch: Path) -> str:
    data = fc.Dataset.open(standard)
    fc.nodes_by_degree(data.graph, 1)  # The graph is then resident, and so no part of the peak.
    result_bytes = (standard / "features.npy").stat().st_size
    lines = []
    for codec, megabytes in ((None, 128), (None, 430), (None, 1024), ("int8", 128)):
        rows = fc.Dataset.open(quantized_dataset(standard, codec) if codec else standard).features
        assert rows is not None
        fc.release_idle_memory("cpu")
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_bytes("VmRSS")
        seconds = seconds_of(
            partial(fc.propagate, data.graph, rows, scratch / "h.npy", "mean", memory=f"{megabytes}MB")
        )
        disk = rows.stats().tiers[0]
        passes = f"{disk.disk_bytes / disk.capacity_bytes:.1f} / {max(2 * result_bytes / (megabytes * 1e6), 1):.1f}"
        peak = f"{(resident_bytes('VmHWM') - before) / 1e6:,.0f}"
        lines.append(
            [codec or "float32", f"{megabytes:,}", peak, passes, f"{disk.disk_bytes / 1e6:,.0f}", f"{seconds:.1f}"]
        )
    return markdown(["Rows", "`memory`, MB", "Peak MB", "Passes / bound", "MB read", "Seconds"], lines)


def writers(scratch: Path, rounds: int) -> Iterator[Comparison]:
    """Both sides write 4 GB to a new file, and sync it."""
    count, piece = 8_000_000, np.random.default_rng(0).random((8000, 128), np.float32)
    size = count * piece[0].nbytes

    def ours(order: np.ndarray) -> float:
        def write() -> None:
            with fc.RowWriter(scratch / "rows.npy", count, (128,), "float32") as out:
                for ids in np.split(order, count // len(piece)):
                    out.write(ids, piece)

        seconds = seconds_of(write)
        (scratch / "rows.npy").unlink()
        return float(size / seconds)

    def fio() -> float:
        name = str(scratch / "fio").replace(":", "\\:")
        options = (
            f"--rw=write --bs=1M --iodepth=16 --ioengine=io_uring --direct=1 --end_fsync=1 --unlink=1 --size={size}"
        )
        report = json_from(["fio", "--name=peer", f"--filename={name}", "--output-format=json", *options.split()])
        return float(report["jobs"][0]["write"]["bw_bytes"])

    orders = {"in order": np.arange(count), "in a random order": np.random.default_rng(0).permutation(count)}
    theirs, *own = zip(*([fio(), *map(ours, orders.values())] for _ in range(rounds)), strict=True)
    for name, speeds, target in zip(orders, own, (0.7, 0), strict=True):
        figures = f"{median(speeds) / 1e6:,.0f} MB/s", f"{median(theirs) / 1e6:,.0f} MB/s"
        ratios = [mine / fios for mine, fios in zip(speeds, theirs, strict=True)]
        yield Comparison(f"`RowWriter`, rows {name}", "fio's sequential writes", *figures, ratios, target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench tables", description=__doc__)
    parser.add_argument("--data", type=Path, default=ROOT / "build/datasets", help="on the disk to measure; 20 GB")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", choices=PARTS)
    arguments = parser.parse_args()
    parts, rounds, folder = [arguments.only] if arguments.only else PARTS, arguments.rounds, arguments.data.absolute()
    torch.set_num_threads(fc.num_threads())
    standard, scratch = dataset(folder / "standard", 1_000_000), folder / "written"
    scratch.mkdir(exist_ok=True)

    results: list[Comparison] = []
    try:
        if "propagate" in parts:
            print(propagation_table(standard, scratch), end="\n\n", flush=True)
        if "loader" in parts:
            results += loaders(dataset(folder / "large", 10_000_000), rounds)
        if "spmm" in parts:
            results += products(standard, rounds)
        if "writer" in parts:
            results += writers(scratch, rounds)
    finally:
        shutil.rmtree(scratch)
    if results:
        print(table_of(results))


if __name__ == "__main__":
    main()
