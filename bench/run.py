#!/usr/bin/env python3
"""Measures anyrdma beside its peers. docs/performance.md and README.md describe the method."""

import argparse
import dataclasses
import importlib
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
from model import Figures, Plot, Quantity, Row, Run
from rig import SOURCE, ProgramError, Rig, Unavailable, enter_private_network, two_cpus

Outcome = list[Figures] | Exception
PLOT_SHARE = 0.1  # of a row's time, for each point of a plot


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


def clusters(rows: Sequence[Row]) -> list[list[Run]]:
    """The runs, gathered so that all which are compared with each other are made together."""
    found: list[list[Run]] = []
    for row in rows:
        runs = [run for run in (row.ours, row.peer) if run]
        joined = [cluster for cluster in found if set(cluster) & set(runs)]
        found = [cluster for cluster in found if cluster not in joined]
        found.append(list(dict.fromkeys([run for cluster in joined for run in cluster] + runs)))
    return found


def interleave(rig: Rig, runs: Sequence[Run], rounds: int) -> dict[Run, Outcome]:
    outcomes: dict[Run, Outcome] = {run: [] for run in runs}
    for number in range(rounds):
        for run in reversed(runs) if number % 2 else runs:
            samples = outcomes[run]
            if isinstance(samples, Exception):
                continue
            if sys.stderr.isatty():
                print(f"\r\033[K{run.label}, round {number + 1}\r", end="", file=sys.stderr)
            try:
                samples.append(run.call(rig))
            except (ProgramError, Unavailable) as error:
                outcomes[run] = error
                print(f"{run.label}: {error}", file=sys.stderr)
    return outcomes


def summary(run: Run, quantity: Quantity, outcome: Outcome) -> dict[str, Any]:
    if isinstance(outcome, Exception):
        return {"label": run.label,
                "skipped" if isinstance(outcome, Unavailable) else "failed": str(outcome)}
    samples = [figures[quantity.key] for figures in outcome]
    median = statistics.median(samples)
    return {"label": run.label, "median": median, "samples": samples,
            "spread": (max(samples) - min(samples)) / 2 / abs(median) if median else 0}


def row_result(group: str, row: Row, outcomes: dict[Run, Outcome]) -> dict[str, Any]:
    result: dict[str, Any] = {"name": row.name, "group": group, "title": row.title,
                              "unit": row.quantity.unit,
                              "ours": summary(row.ours, row.quantity, outcomes[row.ours])}
    value = result["ours"].get("median")
    if row.peer:
        result["peer"] = summary(row.peer, row.peer_quantity or row.quantity, outcomes[row.peer])
        theirs = result["peer"].get("median")
        value = result["ratio"] = value / theirs if value is not None and theirs else None
    if row.target:
        result["target"] = {"sign": row.target.sign, "bound": row.target.bound,
                            "met": None if value is None else row.target.met(value)}
    return result


def plot_result(rig: Rig, plot: Plot) -> dict[str, Any]:
    lines = {**plot.ours, **plot.peers}
    points: dict[str, list[tuple[int, float]]] = {label: [] for label in lines}
    for size in plot.sizes:
        runs = {label: run_for(size) for label, run_for in lines.items()}
        outcomes = interleave(rig, list(runs.values()), 1)
        for label, run in runs.items():
            if not isinstance(outcome := outcomes[run], Exception):
                points[label].append((size, outcome[0][plot.quantity.key]))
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
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", type=pattern,
                        help="a regular expression that picks rows and plots by name")
    parser.add_argument("--list", action="store_true", help="print the names and stop")
    parser.add_argument("--quick", action="store_true", help="one short run each: rough figures")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program (default 3)")
    parser.add_argument("--merge", action="store_true",
                        help="keep the earlier results of what is not picked")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", help="the build folder")
    parser.add_argument("--output", type=Path, help="the folder for results (default BUILD/bench)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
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

    seconds, rounds = (0.1, 1) if arguments.quick else (1.0, arguments.rounds)
    private_network = enter_private_network(own_tmp=False)  # --output may name a new folder there
    rig = Rig(arguments.build.resolve(), two_cpus(), seconds, private_network)
    outcomes: dict[Run, Outcome] = {}
    together = clusters([row for _, row in rows])
    for number, runs in enumerate(together, 1):
        print(f"[{number}/{len(together)}]", ", ".join(dict.fromkeys(run.label for run in runs)),
              file=sys.stderr)
        outcomes |= interleave(rig, runs, rounds)
    results = {"machine": machine(rig), "seconds": seconds, "rounds": rounds,
               "rows": [row_result(group, row, outcomes) for group, row in rows], "plots": []}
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
    return any(isinstance(outcome, ProgramError) for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
