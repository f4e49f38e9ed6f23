#!/usr/bin/env python3
"""Checks that includes between the folders of src/ point one way.

Usage: check_includes.py FILE...      (paths from the top of the repository)
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include besides itself, public headers and the system's.
ALLOWED: dict[str, set[str]] = {
    "base": set(),
    "core": {"base"},
    "link": {"base", "core"},
    "cm": {"base", "core", "link"},
    "probe": {"base", "core", "link", "cm"},
    "proxy": {"base", "core", "link", "cm", "cli"},
    "preload": {"base", "core", "link", "cm", "probe", "proxy"},
    "kit": {"base"},
    "perf": {"base", "cli", "kit"},
    "cli": {"base", "probe"},
}


def problems(path: Path) -> Iterator[str]:
    if path.parts[0] in ("include", "examples"):
        allowed: set[str] = set()
    elif path.parts[0] != "src":
        return
    elif path.parts[1] in ALLOWED:
        allowed = ALLOWED[path.parts[1]] | {path.parts[1]}
    else:
        yield f"{path}: its folder has no row in {Path(__file__).name}"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*["<]([^/">]+)/', line)
        if match and match[1] not in allowed and (match[1] in ALLOWED or match[1] == ".."):
            yield f"{path}:{number}: may not include from {match[1]}/"


if __name__ == "__main__":
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    sys.exit("\n".join(found) or None)
