#!/usr/bin/env python3
"""Checks that includes between the folders of src/ point one way.

Usage: check_includes.py FILE...      (from the top of the repository)
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Optional

DEVICE = {"base", "core/process", "core/host", "core/device"}
# core/verbs is left out: other folders reach a verb only through the device's table.
QUEUES = DEVICE | {"core/memory", "core/queue"}
LINKS = {"link/local", "link/roce", "link/fabric"}
PROBE = QUEUES | LINKS | {"core", "cm/mad", "cm", "probe/profile", "probe/pcap", "probe/stack",
                          "probe"}

# What each folder may include besides itself, public headers and the system's. A sub-folder is
# a folder of its own. A row names only rows above it.
ALLOWED: dict[str, set[str]] = {
    "base": set(),
    "core/process": {"base"},
    "core/host": {"base", "core/process"},
    "core/device": {"base", "core/process", "core/host"},
    "core/memory": DEVICE,
    "core/queue": DEVICE | {"core/memory"},
    "core/verbs": QUEUES,
    "core": QUEUES | {"core/verbs"},
    "link/local": QUEUES,
    "link/roce": QUEUES,
    "link/fabric": QUEUES,
    "cm/protocol": {"base", "core/host"},
    "cm/mad": DEVICE | {"cm/protocol"},
    "cm/session": DEVICE | {"cm/protocol", "cm/mad"},
    "cm/id": DEVICE | {"cm/protocol", "cm/mad", "cm/session"},
    "cm": DEVICE | {"cm/protocol", "cm/mad", "cm/session", "cm/id"},
    "probe/profile": DEVICE,
    "probe/pcap": {"base"},
    "probe/stack": {"base"},
    "probe": PROBE - {"probe"},
    "probe/strict": PROBE,
    "probe/chaos": PROBE,
    "probe/layers": PROBE | {"cm/id", "probe/strict", "probe/chaos"},
    "cli": {"base", "core/host", "probe", "probe/pcap", "probe/profile", "probe/strict"},
    "cluster": {"base", "core/host", "probe", "cli"},
    "sweep": {"base", "probe", "cli"},
    "proxy": {"base", "core/host", "link/roce"},
    "proxy/client": DEVICE | {"core/queue", "core", "link/roce", "cm", "proxy"},
    "proxy/adapter": {"base", "core/host", "link/roce", "cm/protocol"},
    "proxy/daemon": {"base", "core/host", "link/roce", "cm/protocol", "cli", "proxy",
                     "proxy/adapter"},
    "preload/runtime": DEVICE | LINKS | {"core/memory", "cm", "probe", "probe/layers",
                                         "probe/stack", "probe/strict", "proxy/client"},
    "preload/netlink": DEVICE | {"probe", "preload/runtime"},
    "preload": DEVICE | {"core/memory", "core", "cm", "probe", "probe/layers", "probe/strict",
                         "preload/runtime", "preload/netlink"},
    "preload/sysfs": DEVICE | {"core", "cm", "preload/runtime", "preload"},
    "kit": {"base"},
    "kit/channel": {"base", "kit"},
    "perf": {"base", "cli"},
}


def folder_in_src(path: Path) -> Optional[str]:
    parts = Path(os.path.relpath(path)).parts
    return "/".join(parts[1:-1]) if parts[0] == "src" else None


def included_folders(path: Path) -> Iterator[tuple[int, str]]:
    """Looks for each header where the compiler does, and yields the line and the folder."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*(["<])([^">]+)', line):
            places = [path.parent, Path("src")] if match[1] == '"' else [Path("src")]
            header = next((p / match[2] for p in places if (p / match[2]).is_file()), None)
            if header and (folder := folder_in_src(header)) is not None:
                yield number, folder


def problems(path: Path) -> Iterator[str]:
    own = folder_in_src(path)
    if own in ALLOWED:
        allowed = ALLOWED[own] | {own}
    elif own is not None:
        yield f"{path}: its folder has no row in {Path(__file__).name}"
        return
    elif path.parts[0] in ("include", "examples"):
        allowed = set()
    else:
        return
    for number, folder in included_folders(path):
        if folder not in allowed:
            yield f"{path}:{number}: {path.parent} may not include from {Path('src', folder)}"


if __name__ == "__main__":
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    sys.exit("\n".join(found) or None)
