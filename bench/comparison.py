"""Timing featcache beside a peer, and the table of the results."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    #: featcache's figure and the peer's, with their units.
    ours: str
    theirs: str
    #: Our speed over the peer's, in each round.
    ratios: Sequence[float]
    #: 0 if there is none.
    target: float

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def typical_seconds(work: Callable[[], object]) -> float:
    # The last contender's threads may still be spinning.
    time.sleep(0.3)
    times: list[float] = []
    while len(times) < 5 or (sum(times) < 0.25 and len(times) < 500):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(
    work: str, target: float, ours: Callable[[], object], peers: Mapping[str, Callable[[], object]], rounds: int
) -> Comparison:
    """Against the fastest of the peers. All take turns in each round."""
    own, *others = zip(*([typical_seconds(one) for one in (ours, *peers.values())] for _ in range(rounds)), strict=True)
    name, best = min(zip(peers, others, strict=True), key=lambda entry: statistics.median(entry[1]))
    figures = (f"{statistics.median(times) * 1e3:.3g} ms" for times in (own, best))
    ratios = [theirs / mine for mine, theirs in zip(own, best, strict=True)]
    return Comparison(work, name, next(figures), next(figures), ratios, target)


def markdown(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def table_of(comparisons: Iterable[Comparison]) -> str:
    def row(one: Comparison) -> list[str]:
        ratio = f"**{one.ratio:.2f}** ({min(one.ratios):.2f} to {max(one.ratios):.2f})"
        return [
            one.work,
            one.ours,
            one.peer,
            one.theirs,
            ratio,
            f"{one.target:g}{'' if one.ratio >= one.target else ', missed'}" if one.target else "",
        ]

    return markdown(["Work", "featcache", "Against", "Its figure", "Ratio (range)", "Target"], map(row, comparisons))
