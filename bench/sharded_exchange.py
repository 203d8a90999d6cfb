"""What a ShardedTable sends, as the kernel counts it on loopback, and what a row costs. Run it with torchrun."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import featcache as fc
import featcache.torch as fct
from featcache.distributed import ShardedTable

ID_BYTES = 4


def loopback_bytes() -> int:
    """With the headers of TCP and IP, and whatever else runs on this machine."""
    dist.barrier()
    count = int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())
    dist.barrier()
    return count


def summed(own: float) -> float:
    total = torch.tensor(own, dtype=torch.float64)
    dist.all_reduce(total)
    return float(total)


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def measure_bytes(name: str, table: ShardedTable, batches: list[torch.Tensor]) -> None:
    remote = summed(sum(int(np.count_nonzero(np.unique(ids) % table.world_size != table.rank)) for ids in batches))
    needed = remote * (int(np.prod(table.row_shape)) * np.dtype(table.dtype).itemsize + ID_BYTES)
    before = loopback_bytes()
    for ids in batches:
        table.read(ids)
    sent = loopback_bytes() - before
    report(f"| {name} | {len(batches[0]):,} | {needed / 1e6:,.1f} MB | {sent / 1e6:,.1f} MB | {sent / needed:.3f} |")


def measure_cost(name: str, work: Callable[[], int], rounds: int = 3) -> None:
    """`work` returns the rows that it delivered. Its first run only warms up."""
    work()
    rates, costs = [], []
    for _ in range(rounds):
        dist.barrier()
        start, cpu = time.perf_counter(), time.process_time()
        rows = summed(work())
        rates.append(rows / (time.perf_counter() - start))
        costs.append(summed(time.process_time() - cpu) / rows)
    report(f"| {name} | {statistics.median(rates) / 1e6:.2f} M | {statistics.median(costs) * 1e9:,.0f} ns |")


def run(data: fc.Dataset, shard: Path) -> None:
    rank, world, nodes = dist.get_rank(), dist.get_world_size(), data.graph.num_nodes
    assert data.features is not None

    def loader(rows: fc.Feature | ShardedTable, batch_size: int = 1024, **options: Any) -> fct.Loader:
        return fct.Loader(data.graph, rows, data.train, [10, 10], batch_size, rank=rank, world_size=world, **options)

    def epoch(rows: fc.Feature | ShardedTable, batch_size: int, **options: int) -> Callable[[], int]:
        batches = loader(rows, batch_size, **options)
        return lambda: sum(len(batch.x) for batch in batches)

    local = fc.MemoryFeature(np.load(shard))
    table = ShardedTable(local, nodes)
    large, small = ([batch.input_nodes for batch in loader(table, size, max_batches=20)] for size in (1024, 16))
    assert torch.equal(table.read(large[0]), data.features.read(large[0]))
    report(
        f"{world} ranks\n\n| Reads | Ids each | Distinct remote rows and ids | Sent | Ratio |\n|---|---|---|---|---|"
    )
    measure_bytes("Batches of 1,024 seeds", table, large)
    measure_bytes("The same with each id three times", table, [ids.repeat(3) for ids in large])
    measure_bytes("Batches of 16 seeds", table, small)

    report("\n| Work | Rows a second, all ranks | CPU time a row |\n|---|---|---|")
    measure_cost("Gather from memory, no exchange", lambda: sum(len(local.read(ids // world)) for ids in large))
    measure_cost("`ShardedTable.read`, shards in memory", lambda: sum(len(table.read(ids)) for ids in large))
    cold = [torch.randint(nodes // world, (1024,)) for _ in range(50)]
    disk = fc.DiskFeature(shard, merge_gap_bytes=0)
    measure_cost("Scattered rows from the disk, no cache", lambda: sum(len(disk.read(ids)) for ids in cold))
    # The same memory for each rank: a tenth of the whole table.
    budget = shard.stat().st_size * world // 10
    for size in (1024, 128):
        one_file = fc.HostCache(data.features, budget)
        measure_cost(f"Loader, batches of {size:,}: every rank reads the one file", epoch(one_file, size))
        sharded = ShardedTable(fc.HostCache(fc.DiskFeature(shard), budget), nodes)
        measure_cost("The same over shards", epoch(sharded, size))
        measure_cost("The same over shards, `lookahead=0`", epoch(sharded, size, lookahead=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the featcache program")
    parser.add_argument("--data", default="/var/tmp", help="a folder on the disk to measure, with 1.5 GB free")
    parser.add_argument("--nodes", default="1000000")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    fc.set_num_threads(max(fc.num_threads() // dist.get_world_size(), 1))
    with tempfile.TemporaryDirectory(prefix="featcache-", dir=arguments.data) as own:
        folders = [own]
        dist.broadcast_object_list(folders)
        folder, world = Path(folders[0]), str(dist.get_world_size())
        if dist.get_rank() == 0:
            generate = ["generate", f"{folder}/data", "--nodes", arguments.nodes]
            for command in (generate, ["shard", f"{folder}/data", str(folder), "--world-size", world]):
                subprocess.run([arguments.program, *command], check=True, stdout=subprocess.DEVNULL)
        dist.barrier()
        run(fc.Dataset.open(folder / "data"), folder / f"shard-{dist.get_rank()}-of-{world}.npy")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
