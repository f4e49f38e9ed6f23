#!/usr/bin/env python3
"""Counts instructions and system calls for each message, and holds them to budget.json."""

import argparse
import json
import platform
import re
import sys
import tempfile
from pathlib import Path

from report import aligned
from rig import SOURCE, ProgramError, Rig, Unavailable, two_cpus

BUDGET = SOURCE / "bench/budget.json"
STEPS = ("post_receive", "post_send", "poll_receive", "poll_send")
# The arguments of programs/lock_step.c.
CASES = ["send 8", "send 4096", "write 8", "read 8", "atomic 8",
         "send 8 list", "write 8 list", "send 8 inline", "write 8 inline",
         "send 16 two-sges", "send 8 srq", "send 8 two-keys", "mixed 8 two-keys",
         "send 8 ibv_wr", "write 8 ibv_wr",
         "send 8 thread-domain", "write 8 ibv_wr thread-domain"]
SLACK_PERCENT = 3
Counts = dict[str, float]


def batches(output: str) -> dict[int, int]:
    """The size of each batch that had no empty poll, by its number. The first only warms up."""
    found = re.findall(r"^batch of (\d+) with (\d+) empty", output, re.MULTILINE)
    clean = {number: int(size) for number, (size, empty) in enumerate(found)
             if number and empty == "0"}
    if not clean:
        raise ProgramError(f"every batch had an empty poll:\n{output}")
    return clean


def inclusive_cost(profile: str, step: str) -> int:
    """The line after a call gives the instructions spent in it."""
    return sum(map(int, re.findall(rf"^cfn=counted_{step}.*\ncalls=.*\n\S+ (\d+)", profile,
                                   re.MULTILINE)))


def count(rig: Rig, folder: Path, *arguments: object) -> Counts:
    """Of the cheapest batch: on a busy machine, the progress thread disturbs the others."""
    program = [rig.program("bench_lock_step"), *arguments]
    output = rig.start([*rig.device(), rig.program("valgrind"), "--tool=callgrind",
                        "--vgdb=no", "--compress-strings=no", "--toggle-collect=counted_*",
                        f"--callgrind-out-file={folder}/profile", *program]).finish()
    each_batch: list[Counts] = []
    for number, size in batches(output).items():
        profile = (folder / f"profile.{number + 1}").read_text()
        each_batch.append({step: round(inclusive_cost(profile, step) / size) for step in STEPS})
    counts = min(each_batch, key=lambda batch: sum(batch.values()))
    if not counts["post_send"]:
        raise ProgramError("callgrind saw no counted_post_send; was the program stripped?")
    counts["instructions"] = sum(counts.values())

    output = rig.start([*rig.device(), rig.program("strace"), "-o", folder / "trace",
                        *program]).finish()
    traces = re.split(r'^write\(1, "batch.*\n', (folder / "trace").read_text(), flags=re.MULTILINE)
    counts["system_calls"] = min(traces[number].count("\n") / size
                                 for number, size in batches(output).items())
    return counts


def problems(results: dict[str, Counts], budget: dict[str, int] | None) -> list[str]:
    found = [f"{name} makes {counts['system_calls']:.3g} system calls for each message"
             for name, counts in results.items() if counts["system_calls"] >= 0.01]
    if budget is not None:
        found += [f"{name} takes {counts['instructions']} instructions, "
                  f"and may take {budget.get(name, 0)}" for name, counts in results.items()
                  if counts["instructions"] > budget.get(name, 0)]
    return found


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=SOURCE / "build", help="the build folder")
    parser.add_argument("--set-budget", action="store_true",
                        help="make today's counts, with a little slack, this architecture's budget")
    arguments = parser.parse_args()
    rig = Rig(arguments.build.resolve(), two_cpus(), 0, False)
    with tempfile.TemporaryDirectory() as folder:
        results = {case: count(rig, Path(folder), *case.split()) for case in CASES}

    budgets, machine = json.loads(BUDGET.read_text()), platform.machine()
    if arguments.set_budget:
        budgets[machine] = {name: int(counts["instructions"]) * (100 + SLACK_PERCENT) // 100
                            for name, counts in results.items()}
        BUDGET.write_text(json.dumps(budgets, indent=2) + "\n")
    budget = budgets.get(machine)

    columns = [*STEPS, "instructions", "system_calls"]
    print("\n".join(aligned([["Message", *columns, "budget"]] + [
        [name, *(f"{counts[column]:g}" for column in columns),
         str((budget or {}).get(name, "none"))]
        for name, counts in results.items()])))
    (rig.build / "bench/counts.json").write_text(json.dumps(results, indent=1) + "\n")
    return "\n".join(problems(results, budget)) or None


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ProgramError, Unavailable) as error:
        sys.exit(str(error))
