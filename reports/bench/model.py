"""The timings of `distcheck bench`, and their JSON."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

OURS, COPY, TENSORFLOW, OVER_MPI, MPI = "distcheck", "copy", "tensorflow", "over_mpi", "mpi"
_MEANINGS = {
    OURS: "distcheck's tuned all-reduce, with its argument checks.",
    COPY: (
        "A yardstick, not a limit: each input is copied to its output, on one thread or several, "
        "whichever is faster. It reads and writes the same arrays, and adds nothing up."
    ),
    TENSORFLOW: "TensorFlow's CollectiveReduceV2 on logical CPUs. It allocates its results.",
    OVER_MPI: "distcheck's all-reduce through a shared-memory window, with its argument checks.",
    MPI: "The library's own Allreduce, called through mpi4py.",
}
_LEVEL = 1.1
"""Times that are closer than this factor count as level."""


@dataclass(frozen=True)
class Timing:
    name: str
    size: int
    """Bytes per rank."""
    seconds: float
    """The median of `calls` calls."""
    quartiles: tuple[float, float]
    """The middle half of the calls took between these seconds."""
    calls: int
    wrong: int
    """Elements, over all ranks."""
    library: str = ""
    """The MPI that it ran on, if its ranks are processes."""

    @property
    def algorithm_bandwidth(self) -> float:
        return self.size / self.seconds

    @property
    def spread(self) -> float:
        """The distance between the quartiles, as a share of the median."""
        return (self.quartiles[1] - self.quartiles[0]) / self.seconds

    def is_level_with(self, other: Timing) -> bool:
        """Whether the medians are close, or the middle halves of the calls overlap."""
        faster, slower = sorted([self, other], key=lambda timing: timing.seconds)
        is_close = slower.seconds < _LEVEL * faster.seconds
        return is_close or slower.quartiles[0] <= faster.quartiles[1]

    @property
    def label(self) -> str:
        if self.name == OVER_MPI:
            return f"{OVER_MPI} on {self.library.rpartition(' ')[0]}"
        return self.library or self.name

    @property
    def side(self) -> str:
        """Who competes with this timing. `over_mpi` is one side on every MPI."""
        return self.name if self.name == OVER_MPI else self.label

    @property
    def meaning(self) -> str:
        return _MEANINGS.get(self.name, "distcheck's schedule of that name, run on arrays.")


@dataclass(frozen=True)
class Race:
    """Timings that are on an equal footing."""

    ranks: int
    timings: Sequence[Timing]
    ours: str

    @property
    def title(self) -> str:
        return (
            f"{self.ranks} ranks in one process" if self.ours == OURS else f"{self.ranks} processes"
        )

    def by_label(self) -> dict[str, list[Timing]]:
        labels = dict.fromkeys(timing.label for timing in self.timings)
        return {label: [t for t in self.timings if t.label == label] for label in labels}

    def by_size(self) -> dict[int, list[Timing]]:
        sizes = dict.fromkeys(timing.size for timing in self.timings)
        return {size: [t for t in self.timings if t.size == size] for size in sizes}

    def bus_bandwidth(self, timing: Timing) -> float:
        """As in nccl-tests: an all-reduce must move 2(n - 1)/n buffers over some rank's link."""
        return timing.algorithm_bandwidth * 2 * (self.ranks - 1) / self.ranks

    def ours_beside(self, timing: Timing) -> Timing:
        """Returns distcheck's timing at the same size, on the same MPI."""
        key = self.ours, timing.size, timing.library
        return next(t for t in self.timings if (t.name, t.size, t.library) == key)

    def cells(self, timing: Timing) -> list[str]:
        """The row of a timing, under HEADINGS."""
        return [
            size_text(timing.size),
            timing.label,
            f"{timing.seconds * 1e6:,.1f}",
            f"{timing.spread:.0%}",
            f"{timing.algorithm_bandwidth / 1e9:.4f}",
            f"{self.bus_bandwidth(timing) / 1e9:.4f}",
            f"{timing.wrong:,}",
            f"{timing.seconds / self.ours_beside(timing).seconds:,.2f}",
        ]

    def outcome(self) -> str:
        """Who is fastest at which sizes. What gives wrong elements does not compete."""
        leads = {size: self.lead(timings) for size, timings in self.by_size().items()}
        parts = []
        for who, same in itertools.groupby(leads, lambda size: leads[size][0]):
            sizes = list(same)
            part = f"{who} at {size_text(sizes[0])}"
            if len(sizes) > 1:
                part = f"{who} from {size_text(sizes[0])} to {size_text(sizes[-1])}"
            factors = sorted(leads[size][1] for size in sizes)
            if factors[0] > 1:
                margins = dict.fromkeys([f"{factors[0]:,.1f}", f"{factors[-1]:,.1f}"])
                part += f", by {' to '.join(margins)} times"
            parts.append(part)
        return f"With {self.title}, {'; '.join(parts)}."

    def lead(self, timings: Sequence[Timing]) -> tuple[str, float]:
        """Says who leads, and by which factor. Each side counts with its best."""
        rivals = sorted(
            (t for t in timings if t.name != COPY and not t.wrong), key=lambda t: t.seconds
        )
        if not rivals:
            return "none is right", 1
        first = rivals[0]
        second = next((t for t in rivals if t.name != first.name), None)
        if not second:
            return f"{first.side} has no rival", 1
        if first.is_level_with(second):
            return " and ".join(sorted([first.side, second.side])) + " are level", 1
        return f"{first.side} is fastest", second.seconds / first.seconds

    def beside_a_copy(self) -> list[str]:
        """A sentence on the smallest and the largest size, if a copy was timed."""
        copies = [timing for timing in self.timings if timing.name == COPY]
        if not copies:
            return []
        parts = []
        for copy in dict.fromkeys([copies[0], copies[-1]]):
            ours = self.ours_beside(copy)
            factor = (
                "about" if ours.is_level_with(copy) else f"{ours.seconds / copy.seconds:,.2f} times"
            )
            parts.append(f"{factor} as long at {size_text(copy.size)}")
        return [f"Beside a plain copy, {OURS} takes {' and '.join(parts)}."]


@dataclass
class Bench:
    ranks: int
    """Of those in one process."""
    processes: int
    timings: list[Timing] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """What was not timed, and why."""
    complete: bool = False

    def races(self) -> list[Race]:
        both = [
            Race(self.processes, [t for t in self.timings if t.library], OVER_MPI),
            Race(self.ranks, [t for t in self.timings if not t.library], OURS),
        ]
        return [race for race in both if race.timings]

    def headline(self) -> str:
        """Who is fastest in the first race, at its largest size."""
        for race in self.races():
            size, timings = max(race.by_size().items(), key=lambda item: item[0])
            return f"At {size_text(size)}, {race.lead(timings)[0]}"
        return "Nothing was timed"

    def conclusions(self) -> list[str]:
        return [line for race in self.races() for line in [race.outcome(), *race.beside_a_copy()]]

    def caveats(self) -> list[str]:
        found = [f"{name} was not timed: {why}" for name, why in self.skipped.items()]
        cores = int(self.environment.get("cores", self.processes))
        if cores < self.processes and any(timing.library for timing in self.timings):
            found.append(
                f"The {self.processes} processes poll for one another and outnumber the cores, so "
                "much of their time is spent waiting for a core."
            )
        return found


HEADINGS = ["size", "what", "time (us)", "spread", "algbw", "busbw", "wrong", "ratio"]
LEGEND = (
    "The time is the median call's. The spread is the range of the middle half of the calls, as a "
    "share of that time. algbw is size over time in GB/s, and busbw, the bus bandwidth, is "
    "2(n - 1)/n times that. The ratio is the time over distcheck's."
)


def size_text(size: float) -> str:
    for unit, name in [(1 << 30, "GiB"), (1 << 20, "MiB")]:
        if size >= unit:
            return f"{size / unit:g} {name}"
    return f"{size / 1024:g} KiB"


def to_json(bench: Bench) -> str:
    rows = [
        asdict(timing)
        | {
            "algorithm_bandwidth": timing.algorithm_bandwidth,
            "bus_bandwidth": race.bus_bandwidth(timing),
        }
        for race in reversed(bench.races())
        for timing in race.timings
    ]
    data = {"format": 1, "dtype": "float32", **asdict(bench), "timings": rows}
    return json.dumps(data, indent=1) + "\n"
