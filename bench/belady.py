"""The most hits that any cache of a size could have on a trace."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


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
