"""Runs programs in turn, and finds the pairs of runs that may be compared.

A host moves virtual CPUs about, so that a cache line between them costs several times more in one
second than in the next. That cost is therefore measured between any two runs."""

import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from model import Comparison, Figures, Run
from rig import ProgramError, Unavailable

# Costs under one placement differ by less than this factor, and those under two by much more.
TOLERANCE = 1.3


@dataclass(frozen=True)
class Sample:
    run: Run
    figures: Figures
    line_ns: tuple[float, float]  # before and after


Pair = tuple[Sample, Sample]  # ours, and the peer's


@dataclass
class Record:
    """What happened, in order. None stands for a run that gave no figures."""

    samples: list[Sample | None] = field(default_factory=list)
    errors: dict[Run, Exception] = field(default_factory=dict)

    def of(self, run: Run) -> list[Sample]:
        return [sample for sample in self.samples if sample and sample.run == run]


def alike(*costs_ns: float) -> bool:
    return max(costs_ns) <= TOLERANCE * min(costs_ns)


def line_cost(pairs: Iterable[Pair]) -> float:
    return statistics.median(cost for pair in pairs for sample in pair for cost in sample.line_ns)


def like_pairs(record: Record, comparison: Comparison) -> list[Pair]:
    """Adjacent runs of the two, around which the line cost stayed alike. No run is used twice."""
    ours, peer, timed = comparison
    if ours == peer:
        return [(sample, sample) for sample in record.of(ours)
                if not timed or alike(*sample.line_ns)]
    pairs: list[Pair] = []
    first = None
    for second in record.samples:
        if (first and second and {first.run, second.run} == {ours, peer}
                and (not timed or alike(*first.line_ns, *second.line_ns))):
            pairs.append((first, second) if first.run == ours else (second, first))
            first = None
        else:
            first = second
    return pairs


def phases(record: Record, comparison: Comparison) -> list[list[Pair]]:
    """The like pairs, grouped by line cost, since a ratio depends on it. The largest is first."""
    left = like_pairs(record, comparison)
    if not comparison.timed:
        return [left] if left else []
    left.sort(key=lambda pair: line_cost([pair]))
    groups = []
    while left:
        # Each candidate holds the pairs from one cost up to the highest that is like it.
        largest = max(([pair for pair in left[index:] if alike(line_cost([low]), line_cost([pair]))]
                       for index, low in enumerate(left)), key=len)
        groups.append(largest)
        left = [pair for pair in left if pair not in largest]
    return groups


def in_turn(comparisons: Iterable[Comparison]) -> list[Run]:
    """One round: an order in which each comparison's runs are adjacent, with few repeats."""
    order: list[Run] = []
    for ours, peer, _ in comparisons:
        if ours == peer:
            order += [] if ours in order else [ours]
        elif any({ours, peer} == set(pair) for pair in zip(order, order[1:])):
            continue
        elif order and order[-1] in (ours, peer):
            order.append(ours if order[-1] == peer else peer)
        elif order and order[0] in (ours, peer):
            order.insert(0, ours if order[0] == peer else peer)
        else:
            order += [ours, peer]
    return order


def interleave(comparisons: Sequence[Comparison], rounds: int, extra_rounds: int,
               call: Callable[[Run], Figures], probe: Callable[[], float]) -> Record:
    """An extra round repeats just what lacks `rounds` like pairs at one line cost."""
    record = Record()

    def lacks_pairs(comparison: Comparison) -> bool:
        return (not {comparison.ours, comparison.peer} & record.errors.keys()
                and max(map(len, phases(record, comparison)), default=0) < rounds)

    before_ns = probe()
    for number in range(rounds + extra_rounds):
        for run in in_turn(each for each in comparisons if number < rounds or lacks_pairs(each)):
            if run in record.errors:
                continue
            if sys.stderr.isatty():
                print(f"\r\033[K{run.label}, round {number + 1}\r", end="", file=sys.stderr)
            try:
                figures = call(run)
            except (ProgramError, Unavailable) as error:
                figures, record.errors[run] = None, error
                print(f"{run.label}: {error}", file=sys.stderr)
            after_ns = probe()
            record.samples.append(
                None if figures is None else Sample(run, figures, (before_ns, after_ns)))
            before_ns = after_ns
    return record
