"""What a file in rows/ is made of. Each defines TITLE, ORDER and ROWS, and may define PLOTS."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rig import Rig

Figures = Mapping[str, float]
KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Quantity:
    key: str  # among a run's figures
    unit: str


LATENCY = Quantity("latency_us", "µs")  # one way for sends and writes, else there and back
ROUND_TRIP = Quantity("round_trip_us", "µs")
RATE = Quantity("million_per_s", "M/s")
BANDWIDTH = Quantity("gb_per_s", "GB/s")


@dataclass(frozen=True)
class Run:
    """One way to run programs. Runs with the same label and key are one, and rows share it."""

    label: str  # what the table calls it when it is the peer
    key: tuple[object, ...]
    call: Callable[[Rig], Figures] = field(compare=False)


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
