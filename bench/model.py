"""What a file in rows/ is made of. Each defines TITLE, ORDER and ROWS, and may define PLOTS."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rig import Rig

Figures = Mapping[str, float]
KIB, MIB = 1 << 10, 1 << 20
SECONDS = 0.25  # of a run: short, so that a pair of runs often fits between two moves of the CPUs


@dataclass(frozen=True)
class Quantity:
    key: str  # among a run's figures
    unit: str


LATENCY = Quantity("latency_us", "µs")  # one way for sends and writes, else there and back
ROUND_TRIP = Quantity("round_trip_us", "µs")
RATE = Quantity("million_per_s", "M/s")
REQUESTS = Quantity("thousand_per_s", "k/s")
BANDWIDTH = Quantity("gb_per_s", "GB/s")
TIMED = (LATENCY, ROUND_TRIP, RATE, REQUESTS, BANDWIDTH)


@dataclass(frozen=True)
class Run:
    """One way to run programs. Runs with the same label and key are one, and rows share it."""

    label: str  # what the table calls it when it is the peer
    key: tuple[object, ...]
    call: Callable[[Rig], Figures] = field(compare=False)


class Comparison(NamedTuple):
    ours: Run
    peer: Run  # the same run, where there is no other
    timed: bool  # whether the cost of a cache line matters to it


@dataclass(frozen=True)
class Target:
    """A bound on ours ÷ peer, or on our own figure in a row that has no peer."""

    sign: str
    bound: float

    def met(self, value: float) -> bool:
        return value <= self.bound if self.sign == "≤" else value >= self.bound


def at_most(bound: float) -> Target:
    return Target("≤", bound)


def at_least(bound: float) -> Target:
    return Target("≥", bound)


@dataclass(frozen=True)
class Row:
    name: str  # for choosing it; the file's name and a dot are put in front
    title: str
    quantity: Quantity
    ours: Run
    peer: Run | None = None
    target: Target | None = None
    peer_quantity: Quantity | None = None  # where the peer's figure has another key
    limit: Run | None = None  # does only the unavoidable work, and is compared with the peer too

    @property
    def comparisons(self) -> list[Comparison]:
        """Ours, and then the limit's."""
        if not self.peer:
            return [Comparison(self.ours, self.ours, False)]
        return [Comparison(run, self.peer, self.quantity in TIMED)
                for run in (self.ours, self.limit) if run]


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    quantity: Quantity
    sizes: Sequence[int]
    ours: Mapping[str, Callable[[int], Run]]  # each line's label, and its run for a size
    peers: Mapping[str, Callable[[int], Run]]


def size_text(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
