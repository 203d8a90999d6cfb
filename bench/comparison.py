"""Timing featcache beside a peer, and the table and chart of the results."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    #: featcache's figure and the peer's, with their units.
    ours: str
    theirs: str
    #: Our speed over the peer's, in each round.
    ratios: Sequence[float]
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
            f"{one.target:g}{'' if one.ratio >= one.target else ', missed'}",
        ]

    return markdown(["Work", "featcache", "Against", "Its figure", "Ratio (range)", "Target"], map(row, comparisons))


def draw_chart(comparisons: Sequence[Comparison], path: Path) -> None:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.3 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    names = [f"{one.work} / {one.peer}".replace("`", "") for one in comparisons]
    bars = axes.barh(names, [one.ratio - 1 for one in comparisons], left=1, height=0.6, color="#3b78b5")
    axes.bar_label(bars, [f"{one.ratio:.2f}" for one in comparisons], padding=4)
    axes.plot([one.target for one in comparisons], names, "|", color="black", markersize=14, label="target")
    axes.set(xscale="log", xlim=(0.2, 30), xlabel="featcache's speed over the other's")
    axes.xaxis.set(major_locator=ticker.FixedLocator([0.5, 1, 2, 5, 10, 20]), major_formatter="{x:g}")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "featcache"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
