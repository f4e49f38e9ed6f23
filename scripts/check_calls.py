#!/usr/bin/env python3
"""Checks that no circle of calls or data references joins the object files of src/.

Usage: check_calls.py BUILD [JOBS]      (from the top of the repository)

Ninja says which objects go into which binary, and brings them up to date. So the object of a
deleted source is never read, and a name is resolved only among objects that are linked together.
"""

import graphlib
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# For each source file, the symbols that it takes from each other one.
Graph = dict[str, dict[str, set[str]]]


def run(build: Path, *command: str) -> str:
    result = subprocess.run(command, cwd=build, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        sys.exit(f"{result.stdout}check_calls: {command[0]} failed in {build}")
    return result.stdout


def read_build(build: Path) -> tuple[dict[str, str], list[set[str]]]:
    """The source of each object of src/, and the objects of each binary made of only those."""
    run(build, "ninja", "build.ninja")
    sources: dict[str, str] = {}
    inputs: dict[str, set[str]] = {}
    for step in json.loads(run(build, "ninja", "-t", "compdb")):
        output, source = step["output"], (build / step["file"]).resolve()
        if not output.endswith(".o"):
            words = shlex.split(step["command"])
            inputs[output] = {word for word in words if word.endswith((".o", ".a"))} - {output}
        elif output.startswith("src/"):  # not the copies that some tests compile for themselves
            sources[output] = os.path.relpath(source)

    def objects(name: str) -> set[str]:
        if name.endswith(".o"):
            return {name}
        return {found for part in inputs.get(name, ()) for found in objects(part)}

    return sources, [linked for linked in map(objects, inputs) if linked <= sources.keys()]


def is_hook(source: str, symbol: str) -> bool:
    """Whoever calls close() means the C library's, although the preloaded library defines one."""
    return source.startswith("src/preload/") and not symbol.startswith("ar_")


def read_graph(build: Path, sources: dict[str, str], binaries: list[set[str]]) -> Graph:
    definers: dict[str, set[str]] = defaultdict(set)
    needs: dict[str, set[str]] = defaultdict(set)
    for line in run(build, "nm", "-A", "-P", "-g", *sources).splitlines():
        name, entry = line.rsplit(": ", 1)
        symbol, kind = entry.split()[:2]
        if symbol == "__gnu_lto_slim":
            sys.exit(f"check_calls: nm lacks the compiler's LTO plugin, and cannot read {name}")
        if kind in "Uvw":
            needs[name].add(symbol)
        elif not is_hook(sources[name], symbol):
            definers[symbol].add(name)

    graph: Graph = defaultdict(lambda: defaultdict(set))
    for linked in binaries:
        for user in linked:
            for symbol in needs[user]:
                for definer in definers[symbol] & linked:
                    graph[sources[user]][sources[definer]].add(symbol)
    return graph


def circles(graph: Graph) -> Iterator[str]:
    """Cuts each circle where it has the fewest symbols, and goes on to find the next."""
    while True:
        try:
            graphlib.TopologicalSorter({a: sorted(graph[a]) for a in sorted(graph)}).prepare()
            return
        except graphlib.CycleError as error:
            files = error.args[1][::-1]
        edges = list(zip(files, files[1:]))
        yield f"a circle of {len(edges)} files:" + "".join(
            f"\n    {a} -> {b}: {' '.join(sorted(graph[a][b]))}" for a, b in edges
        )
        user, definer = min(edges, key=lambda edge: len(graph[edge[0]][edge[1]]))
        del graph[user][definer]


def main(build: Path, jobs: str) -> None:
    if not (build / "build.ninja").is_file():
        sys.exit(f"check_calls: {build} is not a build folder: run `make configure`")
    sources, binaries = read_build(build)
    if not sources:
        sys.exit(f"check_calls: {build} compiles nothing from src/")
    if unlinked := sources.keys() - {name for linked in binaries for name in linked}:
        sys.exit(f"check_calls: no binary of src/ holds {', '.join(sorted(unlinked))}")
    run(build, "ninja", "-j", jobs, *sources)
    sys.exit("\n".join(circles(read_graph(build, sources, binaries))) or None)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) == 3 else "1")
