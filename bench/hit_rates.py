"""The host cache's hit rate beside the most that any cache of its size could have."""

from collections.abc import Sequence

import numpy as np
from comparison import markdown
from disk_workload import Workload
from numpy.typing import NDArray

import featcache as fc


def optimal_hits(batches: Sequence[NDArray[np.integer]], num_rows: int, slots: int) -> list[int]:
    """Belady's rule, for each batch of distinct ids: of the cached rows and the batch's, keep those needed soonest."""
    next_use = np.full(num_rows, len(batches), np.int32)
    following = []
    for number in reversed(range(len(batches))):
        following.append(next_use[batches[number]])
        next_use[batches[number]] = number

    is_cached, cached, hits = np.zeros(num_rows, bool), np.empty(0, np.int64), []
    for ids, uses in zip(batches, reversed(following), strict=True):
        found = is_cached[ids]
        hits.append(int(found.sum()))
        next_use[ids] = uses
        is_cached[ids] = True
        cached = np.concatenate([cached, ids[~found]])
        if len(cached) > slots:
            cached = cached[np.argpartition(next_use[cached], slots)]
            is_cached[cached[slots:]] = False
            cached = cached[:slots]
    return hits


def hit_rates(work: Workload) -> list[str]:
    """Of the second whole epoch. Without a scan the disk plays no part, so a table of zeros takes its place."""
    data = fc.Dataset.open(work.dataset)
    assert data.features is not None
    zeros = np.zeros((data.graph.num_nodes, *data.features.row_shape), data.features.dtype)
    cache = fc.HostCache(fc.MemoryFeature(zeros), "10%", pinned=False, sweeps=False)
    loader = fc.Loader(data.graph, cache, data.train, [10, 10], work.batch_size)
    first = [batch.input_nodes.copy() for batch in loader]
    earlier_hits = cache.stats().tiers[0].hits
    second = [batch.input_nodes.copy() for batch in loader]
    stats, ids = cache.stats().tiers[0], sum(map(len, second))
    ours = (stats.hits - earlier_hits) / ids
    best = sum(optimal_hits(first + second, len(zeros), stats.capacity_rows)[len(first) :]) / ids
    return [work.name, f"{stats.capacity_rows:,}", f"{ours:.1%}", f"{best:.1%}", f"**{100 * (best - ours):.1f}**"]


def hit_rate_table(workloads: Sequence[Workload]) -> str:
    return markdown(["Workload", "Slots", "Hit rate", "Belady's optimum", "Points behind"], map(hit_rates, workloads))
