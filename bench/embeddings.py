"""Steps of an embedding table, from the disk and in RAM, beside torch's sparse embedding and FBGEMM's CPU operators."""

import argparse
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from comparison import Comparison, markdown, table_of
from torch import Tensor

import featcache as fc
import featcache.torch as fct

WIDTH, IDS, BAG = 64, 32_768, 16
#: Trains on each batch of ids in turn.
Trainer: TypeAlias = Callable[[Iterable[Tensor]], None]


def zipf_batches(rows: int) -> Iterator[Tensor]:
    """The k-th most frequent row comes in proportion to 1 / k, so that half the ids of a batch are distinct."""
    shares = (1 / torch.arange(1, rows + 1, dtype=torch.float64)).cumsum(0)
    rows_by_rank = torch.randperm(rows)
    while True:
        yield rows_by_rank[torch.searchsorted(shares, torch.rand(IDS, dtype=torch.float64) * shares[-1])]


def trainer(look_up: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer | None, bag: int) -> Trainer:
    gradient = torch.randn(IDS // bag, WIDTH)

    def train(batches: Iterable[Tensor]) -> None:
        for ids in batches:
            look_up(ids).backward(gradient)  # type: ignore[no-untyped-call]
            if optimizer is not None:
                optimizer.step()
                optimizer.zero_grad()

    return train


def with_torch(table: Tensor) -> Trainer:
    embedding = torch.nn.Embedding.from_pretrained(table.clone(), freeze=False, sparse=True)  # type: ignore[no-untyped-call]
    return trainer(embedding, torch.optim.Adagrad(embedding.parameters()), 1)


def with_fbgemm(table: Tensor, row_wise: bool, bag: int) -> Trainer:
    """Its backward pass is its optimiser's step."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

    module = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(len(table), WIDTH, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU)],
        optimizer=tables.OptimType.EXACT_ROWWISE_ADAGRAD if row_wise else tables.OptimType.EXACT_ADAGRAD,
    )
    module.split_embedding_weights()[0].copy_(table)
    offsets = torch.arange(0, IDS + 1, bag)
    return trainer(lambda ids: module(ids, offsets), None, bag)


def with_featcache(rows: fc.Feature, row_wise: bool = False, bag: int = 1) -> Trainer:
    embedding = fct.Embedding(rows) if bag == 1 else fct.EmbeddingBag(rows, "sum")
    optimizer = fct.RowWiseAdagrad(embedding) if row_wise else fct.SparseAdagrad(embedding)
    train = trainer(embedding if bag == 1 else lambda ids: embedding(ids.view(-1, bag)), optimizer, bag)
    if isinstance(rows, fc.MemoryFeature):
        return train
    return lambda batches: train(fct.Prefetcher(batches, {embedding: lambda ids: ids}))


def disk_bytes() -> Any:
    """Read and written by this process, not counting what the page cache has served."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return np.array([int(counts["read_bytes"]), int(counts["write_bytes"])])


class Race:
    """Trainers take turns at the same batches, and go on from one round to the next."""

    def __init__(self, trainers: dict[str, Trainer], batches: Iterator[Tensor], steps: int, rounds: int) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.bytes: dict[str, Any] = defaultdict(int)
        for warm in [False] + [True] * rounds:
            ids = list(itertools.islice(batches, steps))
            for name, train in trainers.items():
                time.sleep(0.3)  # The last one's threads may still be at work.
                bytes_before, start = disk_bytes(), time.perf_counter()
                train(ids)
                if warm:
                    self.seconds[name].append((time.perf_counter() - start) / steps)
                    self.bytes[name] += (disk_bytes() - bytes_before) / steps / rounds

    def compare(self, work: str, ours: str, peer: str, target: float) -> Comparison:
        own, theirs = (f"{statistics.median(self.seconds[name]) * 1e3:.3g} ms" for name in (ours, peer))
        ratios = [other / mine for mine, other in zip(self.seconds[ours], self.seconds[peer], strict=True)]
        return Comparison(work, peer, own, theirs, ratios, target)


def in_ram(table: Tensor, steps: int, rounds: int) -> Iterator[Comparison]:
    for row_wise, bag in itertools.product((False, True), (1, BAG)):
        trainers = {
            "ours": with_featcache(fc.MemoryFeature(table.clone()), row_wise, bag),
            "FBGEMM": with_fbgemm(table, row_wise, bag),
        }
        work = f"In RAM, {'row-wise ' * row_wise}Adagrad, {f'bags of {bag}' if bag > 1 else 'no bags'}"
        yield Race(trainers, zipf_batches(len(table)), steps, rounds).compare(work, "ours", "FBGEMM", 1)


def from_disk(table: Tensor, folder: Path, steps: int, rounds: int) -> tuple[list[Comparison], str]:
    np.save(folder / "start.npy", table.numpy())
    # Each is whether it writes back, and whether its Adagrad is row-wise.
    kinds = {"write-back": (True, False), "write-back, row-wise": (True, True), "write-through": (False, False)}
    tables = {
        name: fc.HostCache(fc.DiskFeature(folder / "start.npy", folder / name), "10%", write_back=write_back)
        for name, (write_back, _) in kinds.items()
    }
    trainers = {name: with_featcache(rows, kinds[name][1]) for name, rows in tables.items()}
    race = Race(trainers | {"torch in RAM": with_torch(table)}, zipf_batches(len(table)), steps, rounds)
    costs = []
    for name, rows in tables.items():
        seconds = []
        for checkpoint in ("first", "second"):
            start = time.perf_counter()
            fc.save_checkpoint(rows, folder / "checkpoints" / f"{name} {checkpoint}")
            seconds.append(f"{time.perf_counter() - start:.2f} s")
            trainers[name](itertools.islice(zipf_batches(len(table)), 1))
        costs.append([name, *(f"{count / 1e6:.1f} MB" for count in race.bytes[name]), *seconds])
        rows.close()
    comparisons = [race.compare(f"From the disk, {name}", name, "torch in RAM", 0.5 * kinds[name][0]) for name in kinds]
    heading = ["", "Read in a step", "Written in a step", "A checkpoint after all steps", "After one more"]
    return comparisons, markdown(heading, costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--steps", type=int, default=150, help="in each round, and in one more that warms up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    table = torch.randn(arguments.rows, WIDTH)
    with tempfile.TemporaryDirectory(prefix="featcache-", dir=arguments.folder) as folder:
        comparisons, costs = from_disk(table, Path(folder), arguments.steps, arguments.rounds)
    print(table_of([*comparisons, *in_ram(table, arguments.steps, arguments.rounds)]), costs, sep="\n\n")


if __name__ == "__main__":
    main()
