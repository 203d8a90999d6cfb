"""The kernels and the sampler beside DGL, torch, SciPy and scikit-learn. Each first checks that the results agree."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import dgl
import numpy as np
import scipy.sparse
import torch
from comparison import Comparison, race
from sklearn.neighbors import NearestNeighbors
from torch import Tensor
from torch.testing import assert_close

import featcache as fc

Work = Callable[[], Any]


def sampling(data: fc.Dataset, rounds: int) -> Comparison:
    graph, seeds = data.graph.without_edge_ids(), torch.from_numpy(data.train.copy())
    indptr, indices = (torch.from_numpy(part.astype(np.int32)) for part in (graph.indptr, graph.indices))
    theirs = dgl.graph(("csc", (indptr, indices, torch.tensor([], dtype=torch.int32))), num_nodes=graph.num_nodes)
    sampler, batches = dgl.dataloading.NeighborSampler([10, 10]), seeds[: len(seeds) // 1024 * 1024].view(-1, 1024)

    everything = dgl.dataloading.NeighborSampler([-1]).sample_blocks(theirs, batches[0])[0]
    assert_close(fc.sample(graph, batches[0], [-1]).input_nodes.sort().values, everything.sort().values)
    ours, peers = fc.sample(graph, batches[0], [10, 10]).blocks, sampler.sample_blocks(theirs, batches[0])[2]
    assert ours[1].num_edges == peers[1].num_edges()
    assert_close(ours[0].num_sources, peers[0].num_src_nodes(), rtol=0.05, atol=0)

    turn = count()
    return race(
        "Sampling and compaction",
        3,
        lambda: fc.sample(graph, batches[(number := next(turn)) % len(batches)], [10, 10], number),
        {"DGL `NeighborSampler`": lambda: sampler.sample_blocks(theirs, batches[next(turn) % len(batches)])},
        rounds,
    )


def spmm_peers(block: fc.Graph, rows: Tensor) -> dict[str, Work]:
    indptr, indices, ones = block.indptr.int(), block.indices.int(), torch.ones(block.num_edges)
    shape = block.num_nodes, block.num_sources
    in_dgl = dgl.create_block(("csc", (indptr, indices, torch.tensor([], dtype=torch.int32))), *reversed(shape))
    in_torch, out = torch.sparse_csr_tensor(indptr, indices, ones, shape), rows.new_empty(shape[0], rows.shape[1])
    in_scipy, plain = scipy.sparse.csr_matrix((ones.numpy(), indices.numpy(), indptr.numpy()), shape), rows.numpy()
    return {
        "DGL": lambda: dgl.ops.copy_u_sum(in_dgl, rows),
        "torch CSR": lambda: torch.addmm(out, in_torch, rows, beta=0, out=out),
        "SciPy": lambda: in_scipy @ plain,
    }


def checked_race(work: str, target: float, ours: Work, peers: dict[str, Work], rounds: int) -> Comparison:
    for peer in peers.values():
        assert_close(ours(), torch.as_tensor(peer()), rtol=1e-4, atol=1e-4)
    return race(work, target, ours, peers, rounds)


def spmm(block: fc.Graph, width: int, target: float, rounds: int) -> Comparison:
    rows = torch.randn(block.num_sources, width)
    return checked_race(f"SpMM, width {width}", target, lambda: fc.spmm(block, rows), spmm_peers(block, rows), rounds)


def cached_rows(data: fc.Dataset, sample: fc.Sample, rounds: int) -> Iterator[Comparison]:
    assert data.features is not None
    table, ids, block = torch.from_numpy(data.features.read().numpy()), sample.input_nodes.long(), sample.blocks[0]
    cache, out = fc.HostCache(data.features, "110%", pinned=False), torch.empty(len(ids), table.shape[1])
    cache.warm_up(np.arange(len(table)))
    misses, other_out = cache.stats().tiers[0].misses, torch.empty_like(out)

    def select() -> Tensor:
        return torch.index_select(table, 0, ids, out=out)

    def after_selecting(peer: Work) -> Work:
        return lambda: (select(), peer())[1]

    yield checked_race(
        "All-hit `HostCache.read`", 0.8, lambda: cache.read(ids, out=other_out), {"`index_select`": select}, rounds
    )
    peers = {f"`index_select`, {name}": after_selecting(peer) for name, peer in spmm_peers(block, out).items()}
    yield checked_race("All-hit `acquire` and SpMM", 1.5, lambda: fc.spmm(block, cache.acquire(ids)), peers, rounds)
    assert cache.stats().tiers[0].misses == misses


def sparse_bmm(rounds: int) -> Comparison:
    matrices, size, per_row, width = 64, 1024, 16, 64
    rows = torch.arange(matrices * size).repeat_interleave(per_row)
    columns = torch.randint(size, (matrices * size, per_row)).sort().values.view(-1)
    indices, values = torch.stack([rows // size, rows % size, columns]), torch.randn(len(rows))
    dense, out = torch.randn(matrices, size, width), torch.empty(matrices * size, width)
    offsets = torch.arange(matrices * size + 1, dtype=torch.int32) * per_row
    diagonal = torch.sparse_csr_tensor(offsets, (columns + indices[0] * size).int(), values, (matrices * size,) * 2)
    return checked_race(
        "Sparse bmm",
        1.5,
        lambda: fc.sparse_bmm(indices, values, (matrices, size, size), dense).view(-1, width),
        {"Block-diagonal torch CSR": lambda: torch.addmm(out, diagonal, dense.view(-1, width), beta=0, out=out)},
        rounds,
    )


def knn(rounds: int) -> Iterator[Comparison]:
    k, low, high = 16, torch.rand(8192, 3), torch.randn(8192, 64)
    search = NearestNeighbors(n_neighbors=k, n_jobs=fc.num_threads())
    cases: list[tuple[Tensor, float, str, Work]] = [
        (low, 1, "DGL's k-d tree", lambda: dgl.functional.knn(k, low, [len(low)], algorithm="kd-tree")[1]),
        (high, 1.5, "scikit-learn", lambda: search.fit(high.numpy()).kneighbors(high.numpy(), return_distance=False)),
    ]
    for points, target, name, peer in cases:

        def ours(points: Tensor = points) -> Any:
            return fc.knn_graph(points, k, loop=True)[0]

        # Distances, as rounding may order near ties either way.
        reached = (points[torch.as_tensor(work()).view(-1, k)] - points[:, None] for work in (ours, peer))
        assert_close(*(offsets.norm(dim=2).sort().values for offsets in reached))
        yield race(f"kNN in {points.shape[1]} dimensions", target, ours, {name: peer}, rounds)


def compare_kernels(data: fc.Dataset, rounds: int) -> Iterator[Comparison]:
    torch.manual_seed(0)
    yield sampling(data, rounds)
    sample = fc.sample(data.graph, torch.from_numpy(data.train[:1024].copy()), [10, 10])
    yield from cached_rows(data, sample, rounds)
    for width, target in ((16, 1.5), (128, 1.2), (602, 1.0)):
        yield spmm(sample.blocks[0], width, target, rounds)
    yield sparse_bmm(rounds)
    yield from knn(rounds)
