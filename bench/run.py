#!/usr/bin/env python3
"""Measures anyrdma beside its peers. docs/performance.md and README.md describe the method."""

import argparse
import dataclasses
import importlib
import itertools
import json
import platform
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import report
from model import SECONDS, Comparison, Plot, Quantity, Row, Run
from rig import SOURCE, ProgramError, Rig, Unavailable, enter_private_network, two_cpus
from rounds import Pair, Record, Sample, alike, interleave, line_cost, phases

PLOT_SHARE = 0.2  # of a row's time, for each point of a plot
# What the word `main` picks besides the published rows: the plots, and the main targets.
MAIN = ("sizes.*", "events.*", "threads.*", "storage.*", "instructions.*", "growth.threads",
        "wire.read_bw")


def groups() -> list[ModuleType]:
    names = [path.stem for path in (SOURCE / "bench/rows").glob("*.py")]
    return sorted((importlib.import_module(f"rows.{name}") for name in names),
                  key=lambda group: int(group.ORDER))


def named(kind: str) -> Iterator[tuple[str, Any]]:
    """Each of the ROWS or PLOTS under its full name, with the title of its group."""
    for group in groups():
        prefix = group.__name__.removeprefix("rows.")
        for item in getattr(group, kind, []):
            yield group.TITLE, dataclasses.replace(item, name=f"{prefix}.{item.name}")


def clusters(rows: Sequence[Row]) -> list[list[Comparison]]:
    """The comparisons, gathered so that all which share a run are made together."""
    found: list[list[Comparison]] = []
    for comparison in (each for row in rows for each in row.comparisons):
        runs = {comparison.ours, comparison.peer}
        joined = [cluster for cluster in found
                  if any(runs & {each.ours, each.peer} for each in cluster)]
        found = [cluster for cluster in found if cluster not in joined]
        found.append([*itertools.chain(*joined), comparison])
    return found


def summary(run: Run, quantity: Quantity, record: Record,
            chosen: Sequence[Sample]) -> dict[str, Any]:
    """Of the chosen samples, or of all if there are none."""
    if error := record.errors.get(run):
        return {"label": run.label,
                "skipped" if isinstance(error, Unavailable) else "failed": str(error)}
    samples = [sample.figures[quantity.key] for sample in chosen or record.of(run)]
    median = statistics.median(samples)
    return {"label": run.label, "median": median, "samples": samples,
            "spread": (max(samples) - min(samples)) / 2 / abs(median) if median else 0,
            "runs": [{"value": sample.figures[quantity.key], "line_ns": sample.line_ns}
                     for sample in record.of(run)]}


def compared(row: Row, comparison: Comparison, record: Record,
             near_ns: float = 0) -> dict[str, Any]:
    """The figures at the line cost with the most like pairs, or at `near_ns` if there are any."""
    ours, peer, timed = comparison
    peer_quantity = row.peer_quantity or row.quantity

    def at_one_cost(pairs: list[Pair]) -> dict[str, Any]:
        values = [(a.figures[row.quantity.key], b.figures[peer_quantity.key]) for a, b in pairs]
        ratios = [a / b for a, b in values if b]
        return {"ratio": statistics.median(ratios) if ratios else None, "pairs": len(pairs),
                "line_ns": line_cost(pairs) if timed else None}

    failed = ours in record.errors or peer in record.errors
    groups = [] if failed else phases(record, comparison)
    if near_ns:
        groups.sort(key=lambda pairs: not alike(near_ns, line_cost(pairs)))
    chosen = groups[0] if groups else []
    return {"ours": summary(ours, row.quantity, record, [a for a, _ in chosen]),
            "peer": summary(peer, peer_quantity, record, [b for _, b in chosen]),
            **(at_one_cost(chosen) if chosen else {"ratio": None, "pairs": None if failed else 0}),
            "other_costs": [at_one_cost(pairs) for pairs in groups[1:]]}


def row_result(group: str, row: Row, record: Record) -> dict[str, Any]:
    result: dict[str, Any] = {"name": row.name, "group": group, "title": row.title,
                              "unit": row.quantity.unit}
    if row.peer:
        result |= compared(row, row.comparisons[0], record)
        value = result["ratio"]
        if row.limit:
            result["limit"] = compared(row, row.comparisons[1], record, result.get("line_ns") or 0)
    else:
        result["ours"] = summary(row.ours, row.quantity, record, [])
        value = result["ours"].get("median")
    if row.target:
        result["target"] = {"sign": row.target.sign, "bound": row.target.bound,
                            "met": None if value is None else row.target.met(value)}
    return result


def plot_result(rig: Rig, plot: Plot) -> dict[str, Any]:
    lines = {**plot.ours, **plot.peers}
    points: dict[str, list[tuple[int, float]]] = {label: [] for label in lines}
    for size in plot.sizes:
        for label, run_for in lines.items():
            try:
                points[label].append((size, run_for(size).call(rig)[plot.quantity.key]))
            except (ProgramError, Unavailable) as error:
                print(f"{label}: {error}", file=sys.stderr)
    return {"name": plot.name, "title": plot.title, "unit": plot.quantity.unit,
            "lines": [{"label": label, "ours": label in plot.ours, "points": points[label]}
                      for label in lines]}


def machine(rig: Rig) -> dict[str, Any]:
    def said(*command: str) -> str:
        try:
            return subprocess.run(command, capture_output=True, text=True, check=False).stdout
        except FileNotFoundError:
            return ""

    cpu = dict(re.findall(r"^([^:\n]+): +(.*)$", said("env", "LC_ALL=C", "lscpu"), re.MULTILINE))
    packages = said("dpkg-query", "--show", "libibverbs1", "perftest", "ucx-utils",
                    "libfabric-bin", "openmpi-bin")
    return {"cpu": cpu.get("Model name", platform.machine()), "cpus": int(cpu.get("CPU(s)", 0)),
            "pinned_to": rig.cpus, "hypervisor": cpu.get("Hypervisor vendor"),
            "kernel": platform.release().partition("-")[0],
            "packages": dict(re.findall(r"^([^:\t]+).*\t([0-9.]+)", packages, re.MULTILINE))}


def merged(old: list[dict[str, Any]], new: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    by_name = {item["name"]: item for item in old + new}
    return [by_name[item.name] for _, item in named(kind) if item.name in by_name]


def pattern(text: str) -> re.Pattern[str]:
    if text == "main":
        text = f"^({'|'.join([*sorted(report.PUBLISHED), *MAIN])})$"
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=pattern,
                        help="a regular expression that picks rows and plots by name, or `main` "
                             "for those that are published or have the main targets")
    parser.add_argument("--list", action="store_true", help="print the names and stop")
    parser.add_argument("--quick", action="store_true", help="one short run each: rough figures")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program (default 3)")
    parser.add_argument("--extra-rounds", type=int, default=3,
                        help="the most rounds to add where like pairs are lacking (default 3)")
    parser.add_argument("--merge", action="store_true",
                        help="keep the earlier results of what is not picked")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", help="the build folder")
    parser.add_argument("--output", type=Path, help="the folder for results (default BUILD/bench)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.extra_rounds < 0:
        parser.error("--extra-rounds must be at least 0")
    return arguments


def main() -> int | str:
    arguments = parse_arguments()
    rows, plots = ([pair for pair in named(kind) if arguments.pattern.search(pair[1].name)]
                   for kind in ("ROWS", "PLOTS"))
    if not rows and not plots:
        return f"No name matches '{arguments.pattern.pattern}'; --list shows them."
    if arguments.list:
        print("\n".join(f"{item.name:40} {item.title}" for _, item in rows + plots))
        return 0

    seconds, rounds, extra_rounds = ((0.1, 1, 0) if arguments.quick
                                     else (SECONDS, arguments.rounds, arguments.extra_rounds))
    private_network = enter_private_network(own_tmp=False)  # --output may name a new folder there
    rig = Rig(arguments.build.resolve(), two_cpus(), seconds, private_network)
    records: dict[Comparison, Record] = {}
    together = clusters([row for _, row in rows])
    for number, cluster in enumerate(together, 1):
        labels = dict.fromkeys(run.label for each in cluster for run in (each.ours, each.peer))
        print(f"[{number}/{len(together)}]", ", ".join(labels), file=sys.stderr)
        record = interleave(cluster, rounds, extra_rounds, lambda run: run.call(rig), rig.line_ns)
        records |= dict.fromkeys(cluster, record)
    results = {"machine": machine(rig), "seconds": seconds, "rounds": rounds,
               "rows": [row_result(group, row, records[row.comparisons[0]]) for group, row in rows],
               "plots": []}
    for _, plot in plots:
        print(f"Plot: {plot.title}", file=sys.stderr)
        results["plots"].append(
            plot_result(dataclasses.replace(rig, seconds=seconds * PLOT_SHARE), plot))
    print(report.as_text(results))

    path = (arguments.output or rig.build / "bench") / "results.json"
    if arguments.merge and path.exists():
        earlier = json.loads(path.read_text())
        for key in ("rows", "plots"):
            results[key] = merged(earlier[key], results[key], key.upper())
        for key in ("seconds", "rounds"):
            results[key] = min(results[key], earlier[key])
    report.save(results, path)
    print(f"Results are in {path.parent}")
    return any(isinstance(error, ProgramError)
               for record in records.values() for error in record.errors.values())


if __name__ == "__main__":
    sys.exit(main())
