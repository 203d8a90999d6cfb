"""An epoch of GraphSAGE in PyTorch, with the features on the disk and in memory."""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from comparison import Comparison
from torch import nn

import featcache as fc
import featcache.torch as fct

HIDDEN = 256
BATCHES = 120


class Trainer:
    def __init__(self, data: fc.Dataset, rows: fc.Feature, **options: Any) -> None:
        assert data.labels is not None
        torch.manual_seed(0)
        self.loader = fct.Loader(
            data.graph, rows, data.train, [10, 10], labels=data.labels, aggregate="mean", seed=0, **options
        )
        self.first = nn.Linear(2 * rows.row_shape[0], HIDDEN)
        self.second = nn.Linear(2 * HIDDEN, int(data.labels.max()) + 1)
        self.optimizer = torch.optim.Adam([*self.first.parameters(), *self.second.parameters()])

    def epoch(self) -> tuple[float, float]:
        """Its seconds, and its last loss."""
        start = time.perf_counter()
        for batch in self.loader:
            assert batch.aggregated is not None and batch.y is not None
            hidden, block = self.first(torch.cat([batch.x, batch.aggregated], 1)).relu(), batch.blocks[1]
            scores = self.second(torch.cat([hidden[: block.num_nodes], fct.spmm(block, hidden, "mean")], 1))
            loss = nn.functional.cross_entropy(scores, batch.y)
            self.optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self.optimizer.step()
        return time.perf_counter() - start, loss.item()


def compare_epochs(work: str, dataset: Path, rounds: int, packed: bool = False) -> Comparison:
    torch.set_num_threads(fc.num_threads())
    data = fc.Dataset.open(dataset)
    assert data.features is not None
    cached, in_memory = fc.HostCache(data.features, "10%", pinned=False), fc.MemoryFeature(data.features.read())
    with tempfile.TemporaryDirectory(dir=dataset.parent) as folder:  # The loader keeps its pack open.
        on_disk = Trainer(data, cached, max_batches=BATCHES, packed=folder if packed else None)
    trainers, seconds = [on_disk, Trainer(data, in_memory, max_batches=BATCHES)], []
    for epoch in range(1 + rounds):
        (from_disk, loss), (from_memory, same_loss) = (trainer.epoch() for trainer in trainers)
        assert loss == same_loss or (packed and epoch > 0)
        seconds.append((from_disk, from_memory))
    ours, theirs = (f"{statistics.median(times):.2f} s" for times in zip(*seconds[1:], strict=True))
    ratios = [from_memory / from_disk for from_disk, from_memory in seconds[1:]]
    return Comparison(work, "Features in RAM", ours, theirs, ratios, 0.9 if packed else 0.5)


def compare_training(dataset: Path, large: Path, rounds: int) -> Iterator[Comparison]:
    yield compare_epochs("GraphSAGE epoch from the disk", dataset, rounds)
    yield compare_epochs("GraphSAGE epoch on the large workload, packed", large, rounds, packed=True)
    # Between operations torch's threads spin, on the cores that the loader and the disk need. OpenMP reads this once.
    with mock.patch.dict(os.environ, OMP_WAIT_POLICY="passive"), multiprocessing.get_context("spawn").Pool(1) as pool:
        passive = "with `OMP_WAIT_POLICY=passive`"
        fresh = pool.apply(compare_epochs, (f"The first {passive}", dataset, rounds))
        repeated = pool.apply(compare_epochs, (f"The second {passive}", large, rounds, True))
    yield from (fresh, repeated)
