"""GraphSAGE on several ranks: torchrun --nproc-per-node 2 ddp_graphsage.py DATASET [--shards FOLDER]."""

import argparse
import os

import torch
import torch.distributed as dist
from graphsage import Sage
from torch import nn

import featcache as fc
import featcache.torch as fct
from featcache.distributed import ShardedTable

#: Seeds a step, over all ranks.
BATCH_SIZE = 64


def open_rows(data: fc.Dataset, shards: str | None, device: str) -> fc.Feature | ShardedTable:
    """The ranks of a machine share one cache of the dataset's file, or each caches only its own shard."""
    disk = (
        fc.DiskFeature(f"{shards}/shard-{dist.get_rank()}-of-{dist.get_world_size()}.npy") if shards else data.features
    )
    assert disk is not None
    rows: fc.Feature = fc.HostCache(disk, "20%", shared=None if shards else f"features of job {os.getppid()}")
    if device != "cpu":
        rows = fc.GpuCache(rows, "5%", device)
    return ShardedTable(rows, data.graph.num_nodes) if shards else rows


def train(model: nn.Module, loader: fct.Loader, epochs: int) -> None:
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        for batch in loader:
            assert batch.y is not None
            loss = nn.functional.cross_entropy(parallel(batch), batch.y.long())
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()


@torch.no_grad()
def accuracy(model: nn.Module, loader: fct.Loader, device: str) -> float:
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in loader:
        counts[0] += (model(batch).argmax(1) == batch.y).sum()
        counts[1] += len(batch.seeds)
    dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder from `featcache import`, with features, labels and test nodes")
    parser.add_argument("--shards", help="a folder from `featcache shard`")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--cuda", action="store_true", help="a GPU for each rank, and NCCL")
    arguments = parser.parse_args()

    device = f"cuda:{os.environ['LOCAL_RANK']}" if arguments.cuda else "cpu"
    if arguments.cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if arguments.cuda else "gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    fc.set_num_threads(max(fc.num_threads() // int(os.environ["LOCAL_WORLD_SIZE"]), 1))
    data = fc.Dataset.open(arguments.dataset)
    assert data.labels is not None
    rows = open_rows(data, arguments.shards, device)

    scores = []
    for run in range(arguments.runs):
        training, testing = (
            fct.Loader(
                data.graph,
                rows,
                seeds,
                fanouts,
                size,
                labels=data.labels,
                aggregate="mean",
                seed=run,
                rank=rank,
                world_size=world,
            )
            for seeds, fanouts, size in (
                (data.train, [10, 10], max(BATCH_SIZE // world, 1)),
                (data.test, [-1, -1], 512),
            )
        )
        torch.manual_seed(run * world + rank)  # DDP gives every rank the weights of rank 0.
        model = Sage(rows.row_shape[0], 32, int(data.labels.max()) + 1).to(device)
        train(model, training, arguments.epochs)
        scores.append(accuracy(model, testing, device))
    if rank == 0:
        print(f"mean test accuracy: {100 * sum(scores) / len(scores):.1f}%")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
