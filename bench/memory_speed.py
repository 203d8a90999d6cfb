"""The main job from the disk and from RAM in turn, with fresh samples and with packed epochs."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from comparison import markdown
from disk_workload import TOOLS, Report, amplification, fio, json_from, memory_bound, speed


@dataclass(frozen=True)
class Job:
    name: str
    dataset: Path
    #: Per epoch. The third epoch is the one that is timed.
    batches: int
    fanouts: str = "10,10"
    cache: str = "10%"
    #: The dataset whose speed from RAM it is compared with, if that is another. Such a job is not packed.
    baseline: Path | None = None

    def run(self, *options: object, program: Path = TOOLS / "featcache-bench", dataset: Path | None = None) -> Report:
        sizes = ["--fanouts", self.fanouts, "--host-cache", self.cache]
        sizes += [] if "--batches" in options else ["--batches", str(self.batches)]
        return json_from([program, dataset or self.dataset, "--device", "cpu", "--json", *sizes, *options])


@dataclass
class Rounds:
    """One report or figure for each round."""

    from_memory: list[Report] = field(default_factory=list)
    sequential_bytes: list[float] = field(default_factory=list)
    by_mode: dict[str, list[Report]] = field(default_factory=dict)

    def shares(self, mode: str) -> list[float]:
        """Of the speed from RAM."""
        return [speed(run) / speed(memory) for run, memory in zip(self.by_mode[mode], self.from_memory, strict=True)]


def measure(job: Job, rounds: int, other_program: Path | None) -> Rounds:
    found, packs = Rounds(), job.dataset.parent / "packed"
    modes: dict[str, list[object]] = {"Fresh": []} if job.baseline else {"Fresh": [], "Packed": ["--packed", packs]}
    try:
        for options in modes.values():
            assert job.run(*options, "--verify", "--batches", 8, "--epochs", 2)["verified"]
        for _ in range(rounds):
            found.sequential_bytes.append(fio(job.dataset, "--rw=read --bs=256k --iodepth=32")["bw_bytes"])
            found.from_memory.append(job.run("--in-memory", dataset=job.baseline))
            for mode, options in modes.items():
                found.by_mode.setdefault(mode, []).append(job.run(*options))
            if other_program is not None:
                found.by_mode.setdefault("The other program", []).append(job.run(program=other_program))
    finally:
        shutil.rmtree(packs, ignore_errors=True)
    return found


def rows_of(job: Job, found: Rounds) -> Iterator[list[str]]:
    yield [job.name, "From RAM", f"{median(map(speed, found.from_memory)) / 1e3:,.0f}k", *[""] * 5]
    for mode, runs in found.by_mode.items():
        shares = found.shares(mode)
        read = (speed(run) * amplification(run) * run["row_bytes"] for run in runs)
        of_fio = median(ours / fios for ours, fios in zip(read, found.sequential_bytes, strict=True))
        yield [
            "",
            mode,
            f"{median(map(speed, runs)) / 1e3:,.0f}k",
            f"**{median(shares):.2f}** ({min(shares):.2f} to {max(shares):.2f})",
            f"{median(map(amplification, runs)):.2f}",
            f"{of_fio:.2f}",
            # Later rounds find the pack that the first has made.
            f"{runs[0]['stage_seconds']['pack']:.1f}" if "pack" in runs[0]["stage_seconds"] else "",
            f"{max(run['peak_rss_bytes'] for run in runs) / 1e6:,.0f} / {memory_bound(runs[0]) / 1e6:,.0f}",
        ]


def memory_speed_table(results: Mapping[Job, Rounds]) -> str:
    heading = ["Workload", "Samples", "Rows/s", "Of the speed from RAM", "Disk bytes per row byte"]
    heading += ["Of fio's bandwidth", "Seconds to pack", "Peak MB / bound"]
    return markdown(heading, (row for job, found in results.items() for row in rows_of(job, found)))


def draw_chart(results: Mapping[Job, Rounds], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    for offset, mode, label in (-0.2, "Fresh", "Fresh samples"), (0.2, "Packed", "Packed epochs"):
        shares = {at: median(found.shares(mode)) for at, found in enumerate(results.values()) if mode in found.by_mode}
        bars = axes.barh([at + offset for at in shares], list(shares.values()), height=0.38, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(results)), [job.name for job in results])
    axes.set(xlabel="Speed from the SSD, as a share of that from RAM", xlim=(0, 1.25))
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "featcache"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
