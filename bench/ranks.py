"""Ranks on one machine beside one process, all with the same memory between them. Run it with torchrun."""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import featcache as fc
import featcache.torch as fct
from featcache.distributed import ShardedTable

#: Each process takes this much of a shared cache's capacity for its planned reads.
OWN_SHARE = 1 / 32


@dataclass(frozen=True)
class SetUp:
    name: str
    #: Gives this rank's cache.
    cache: Callable[[], fc.Feature]
    is_sharded: bool = False
    #: Rank 0 takes all batches.
    is_alone: bool = False


def summed(*own: float) -> list[float]:
    totals = torch.tensor(own, dtype=torch.float64)
    dist.all_reduce(totals)
    return [float(total) for total in totals]


def shared_bytes() -> int:
    """This process's share of the pages that it shares, so that the sum over processes counts each once."""
    found = re.search(r"Pss_Shmem:\s+(\d+)", Path("/proc/self/smaps_rollup").read_text())
    return int(found[1]) * 1024 if found else 0


def measure(data: fc.Dataset, set_up: SetUp, warm_epochs: int, epochs: int) -> str:
    takes_part = not set_up.is_alone or dist.get_rank() == 0
    rank, world = (0, 1) if set_up.is_alone else (dist.get_rank(), dist.get_world_size())
    cache = set_up.cache()
    rows = ShardedTable(cache) if set_up.is_sharded else cache
    loader = fct.Loader(data.graph, rows, data.train, [10, 10], 1024, rank=rank, world_size=world, seed=0)

    def run(count: int) -> int:
        return sum(len(batch.x) for _ in range(count if takes_part else 0) for batch in loader)

    run(warm_epochs)
    dist.barrier()
    before, start = cache.stats().tiers, time.perf_counter()
    delivered = run(epochs)
    dist.barrier()
    seconds, after = time.perf_counter() - start, cache.stats().tiers
    private = sum(tier.capacity_bytes for tier in after if tier.name == "host_cache" and takes_part)
    misses, disk_bytes = after[-2].misses - before[-2].misses, after[-1].disk_bytes - before[-1].disk_bytes
    total, misses_of_all, read, held = summed(delivered, misses, disk_bytes, private + shared_bytes())
    row_bytes = int(np.prod(cache.row_shape)) * np.dtype(cache.dtype).itemsize
    figures = f"{1 - misses_of_all / total:.1%} | {read / total / row_bytes:.2f} | {total / seconds / 1e6:.2f}M"
    return f"| {set_up.name} | {held / 1e6:.0f} MB | {figures} |"


def set_ups(data: fc.Dataset, file: Path, share: float) -> list[SetUp]:
    world, budget = dist.get_world_size(), int(file.stat().st_size * share)

    def private(size: int, sweeps: bool = True, lookahead: bool = True) -> Callable[[], fc.Feature]:
        return lambda: fc.HostCache(fc.DiskFeature(file), size, sweeps=sweeps, lookahead=lookahead)

    def shared(by_degree: bool, lookahead: bool = True) -> Callable[[], fc.Feature]:
        def make() -> fc.Feature:
            size = int(budget / (1 + world * OWN_SHARE)) if lookahead else budget
            name = f"{file} {by_degree} {lookahead}"
            cache = fc.HostCache(fc.DiskFeature(file), size, lookahead=lookahead, shared=name)
            if by_degree:
                cache.warm_up(fc.nodes_by_degree(data.graph, cache.stats().tiers[0].capacity_rows))
            return cache

        return make

    return [
        SetUp("One process, with `lookahead=False`", private(budget, lookahead=False), is_alone=True),
        SetUp("One process, with `sweeps=False`", private(budget, sweeps=False), is_alone=True),
        SetUp("One process", private(budget), is_alone=True),
        SetUp("A cache for each rank", private(budget // world)),
        SetUp("A shared cache, filled from its counts", shared(by_degree=False)),
        SetUp("A shared cache, warmed up by degree", shared(by_degree=True)),
        SetUp("A shared cache, from its counts, with `lookahead=False`", shared(by_degree=False, lookahead=False)),
        SetUp("A `ShardedTable` over the file", private(budget // world), is_sharded=True),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the featcache program")
    parser.add_argument("--data", default="/var/tmp", help="a folder on the disk to measure, with 1 GB free")
    parser.add_argument("--nodes", default="1000000")
    parser.add_argument("--memory", type=float, default=0.4, help="for all caches together, as a share of the table")
    parser.add_argument("--warm-epochs", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--only", default="", help="a part of the names of the set-ups to run")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    fc.set_num_threads(max(len(os.sched_getaffinity(0)) // dist.get_world_size(), 1))
    with tempfile.TemporaryDirectory(prefix="featcache-", dir=arguments.data) as own:
        folders = [f"{own}/data"]
        dist.broadcast_object_list(folders)
        if dist.get_rank() == 0:
            generate = [arguments.program, "generate", folders[0], "--nodes", arguments.nodes]
            subprocess.run(generate, check=True, stdout=subprocess.DEVNULL)
            print("| Set-up | In caches | Hit rate | Disk bytes per row byte | Rows a second |")
            print("|---|---|---|---|---|", flush=True)
        dist.barrier()
        data = fc.Dataset.open(folders[0])
        for set_up in set_ups(data, Path(folders[0], "features.npy"), arguments.memory):
            if arguments.only in set_up.name:
                line = measure(data, set_up, arguments.warm_epochs, arguments.epochs)
                if dist.get_rank() == 0:
                    print(line, flush=True)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
