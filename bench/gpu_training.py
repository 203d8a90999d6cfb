"""Whole PyTorch training steps on a GPU, and their parts beside torch's own, as one line of JSON per case."""

import argparse
import itertools
import json
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv

import featcache as fc
import featcache.torch as fct

HIDDEN = 256
FANOUTS = [10, 10]

#: Queues one call.
Work: TypeAlias = Callable[[], object]
#: The mean of a block's source rows, for each destination.
Mean: TypeAlias = Callable[[fc.Graph, Tensor], Tensor]


def featcache_mean(block: fc.Graph, rows: Tensor) -> Tensor:
    return fct.spmm(block, rows, "mean")


def mean_matrix(block: fc.Graph) -> Tensor:
    degrees = block.indptr.diff()
    weights = torch.repeat_interleave(1 / degrees, degrees, output_size=block.num_edges)
    shape = block.num_nodes, block.num_sources
    return torch.sparse_csr_tensor(block.indptr, block.indices.long(), weights, shape, check_invariants=False)


def torch_mean(block: fc.Graph, rows: Tensor) -> Tensor:
    result: Tensor = torch.sparse.mm(mean_matrix(block), rows)
    return result


class Sage(nn.Module):
    """Two layers of GraphSAGE. Without a `mean`, PyG's layers aggregate by themselves."""

    def __init__(self, width: int, classes: int, mean: Mean | None) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = SAGEConv(width, HIDDEN), SAGEConv(HIDDEN, classes)
        self.mean = mean

    def layer(self, conv: Any, block: fc.Graph, rows: Tensor) -> Any:
        own = rows[: block.num_nodes]
        if self.mean is None:
            return conv((rows, own), fct.edge_index(block))
        return conv.lin_l(self.mean(block, rows)) + conv.lin_r(own)

    def forward(self, blocks: list[fc.Graph], rows: Tensor) -> Any:
        return self.layer(self.second, blocks[1], self.layer(self.first, blocks[0], rows).relu())


class Bench:
    def __init__(self, dataset: Path, device: str, seconds: float) -> None:
        self.data = fc.Dataset.open(dataset)
        assert self.data.features is not None and self.data.labels is not None
        self.device, self.seconds = device, seconds
        self.on_gpu = device != "cpu"
        self.graph = self.data.graph.to(device)
        self.labels = torch.tensor(self.data.labels, device=device)
        self.disk = self.data.features
        in_memory = self.disk.read(torch.arange(self.graph.num_nodes))
        self.table = in_memory.to(device)
        self.pinned = fc.MemoryFeature(in_memory.pin_memory() if self.on_gpu else in_memory)

    def cached(self, feature: fc.Feature, capacity: str) -> fc.Feature:
        return fc.GpuCache(feature, capacity) if self.on_gpu else fc.HostCache(feature, capacity)

    def batches(self, feature: fc.Feature) -> Iterator[fct.Batch]:
        seeds = torch.arange(self.graph.num_nodes)
        loader = fct.Loader(self.graph, feature, seeds, FANOUTS, labels=self.labels, seed=0)
        return itertools.chain.from_iterable(itertools.repeat(loader))

    def microseconds(self, work: Work, calls_at_once: int) -> float:
        start, calls = time.perf_counter(), 0
        while calls == 0 or time.perf_counter() - start < self.seconds:
            for _ in range(calls_at_once):
                work()
            calls += calls_at_once
        if self.on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls * 1e6

    def report(self, name: str, works: Mapping[str, Work], calls_at_once: int = 1, **facts: object) -> None:
        """Prints the medians of five rounds in which the works take turns, after one that warms them up."""
        rounds = [[self.microseconds(work, calls_at_once) for work in works.values()] for _ in range(6)]
        medians = [round(statistics.median(times), 1) for times in zip(*rounds[1:], strict=True)]
        print(json.dumps({"work": name, **facts, "us": dict(zip(works, medians, strict=True))}), flush=True)

    def step(self, feature: fc.Feature | None, mean: Mean | None) -> Callable[[], Tensor]:
        """A function that trains on one batch. Without a feature, rows come from `index_select`."""
        model = Sage(self.table.shape[1], int(self.labels.max()) + 1, mean).to(self.device)
        optimizer = torch.optim.Adam(model.parameters(), fused=self.on_gpu)
        batches = self.batches(feature or fc.MemoryFeature(self.table.new_empty(len(self.table), 1)))

        def train() -> Tensor:
            batch = next(batches)
            assert batch.y is not None
            rows = batch.x if feature else self.table.index_select(0, batch.input_nodes)
            loss = nn.functional.cross_entropy(model(batch.blocks, rows), batch.y)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            return loss.detach()

        return train

    def time_steps(self) -> None:
        disk = self.cached(fc.HostCache(self.disk, "10%", pinned=self.on_gpu), "10%")
        steps = {
            "table on the device": self.step(fc.MemoryFeature(self.table), featcache_mean),
            "pinned memory, 10% cache": self.step(self.cached(self.pinned, "10%"), featcache_mean),
            "index_select and torch.sparse.mm": self.step(None, torch_mean),
            "index_select and SAGEConv": self.step(None, None),
        }
        from_disk = self.step(disk, featcache_mean)
        losses = torch.stack([torch.stack([step() for _ in range(3)]) for step in (*steps.values(), from_disk)])
        torch.testing.assert_close(losses, losses[:1].expand_as(losses), rtol=1e-3, atol=1e-3)
        self.report("training step", steps, 20 if self.on_gpu else 1)

        taken, before = itertools.count(), disk.stats().tiers[-1].disk_bytes
        time_taken = self.microseconds(lambda: (from_disk(), next(taken)), 100 if self.on_gpu else 1)
        disk_bytes = (disk.stats().tiers[-1].disk_bytes - before) // next(taken)
        print(json.dumps({"work": "training step from the disk", "us": round(time_taken), "disk_bytes": disk_bytes}))

    def time_parts(self) -> None:
        samples = list(itertools.islice(self.batches(fc.MemoryFeature(self.table)), 8))
        ids = itertools.cycle([batch.input_nodes for batch in samples])
        cache = self.cached(self.pinned, "110%")
        cache.read(torch.arange(len(self.table)))
        reads = {
            "featcache": lambda: cache.read_async(next(ids)).on(),
            "index_select": lambda: self.table.index_select(0, next(ids)),
        }
        self.report("all-hit read", reads, 8, rows=len(samples[0].x))

        layers = itertools.cycle([(b.blocks[0], mean_matrix(b.blocks[0]), b.x.requires_grad_()) for b in samples])
        grad = torch.ones_like(self.table)

        def product(by_torch: bool) -> None:
            block, matrix, rows = next(layers)
            result = torch.sparse.mm(matrix, rows) if by_torch else featcache_mean(block, rows)
            torch.autograd.grad(result, rows, grad[: len(result)])

        products = {"featcache": lambda: product(False), "torch.sparse.mm": lambda: product(True)}
        self.report("mean and its gradient", products, 8, edges=samples[0].blocks[0].num_edges)

        tiny = fc.Graph.from_pairs(torch.tensor([[0, 1, 2], [1, 2, 0]], device=self.device), 3)
        rows, matrix = self.table[:3], mean_matrix(tiny)
        calls = {"featcache": lambda: fct.spmm(tiny, rows), "torch.sparse.mm": lambda: torch.sparse.mm(matrix, rows)}
        self.report("spmm on a tiny graph", calls, 100)

    def time_embedding_steps(self) -> None:
        samples = itertools.islice(self.batches(fc.MemoryFeature(self.table)), 64 if self.on_gpu else 2)
        ids = itertools.cycle([batch.input_nodes for batch in samples])

        def step(embedding: nn.Module, optimizer: torch.optim.Optimizer) -> None:
            embedding(next(ids)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        def ours(feature: fc.Feature) -> Work:
            embedding = fct.Embedding(feature)
            return partial(step, embedding, fct.SparseAdagrad(embedding))

        on_host = fc.MemoryFeature(self.table.cpu().pin_memory() if self.on_gpu else self.table.clone())
        theirs = nn.Embedding(len(self.table), self.table.shape[1], sparse=True, device=self.device)
        steps: dict[str, Work] = {
            "table on the device": ours(fc.MemoryFeature(self.table.clone())),
            "pinned memory, 10% cache": ours(fc.GpuCache(on_host, "10%", write_back=True) if self.on_gpu else on_host),
            "nn.Embedding(sparse=True)": partial(step, theirs, torch.optim.Adagrad(theirs.parameters())),
        }
        self.report("embedding step with Adagrad", steps, 20 if self.on_gpu else 1)

    def time_overlap(self) -> None:
        """Both at once should take little more than the longer one."""
        cache = self.cached(self.pinned, "0")
        ids = torch.randperm(len(self.table))[: len(self.table) // 16]
        matrix = torch.randn((3072, 3072) if self.on_gpu else (8, 8), device=self.device)

        def both() -> None:
            rows = cache.read_async(ids)
            torch.mm(matrix, matrix)
            rows.on()

        works = {"read": lambda: cache.read_async(ids).on(), "product": lambda: matrix @ matrix, "both": both}
        self.report("all-miss read beside a matrix product", works, 8, rows=len(ids))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="as `featcache generate` makes it")
    parser.add_argument("--check", action="store_true", help="run each case briefly on the CPU, to see that it works")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    print(json.dumps({"device": "cpu" if arguments.check else fc.gpu_name(0), "torch": torch.__version__}), flush=True)
    bench = Bench(arguments.dataset, "cpu", 0) if arguments.check else Bench(arguments.dataset, "cuda:0", 0.15)
    bench.time_parts()
    bench.time_overlap()
    bench.time_steps()
    bench.time_embedding_steps()


if __name__ == "__main__":
    main()
