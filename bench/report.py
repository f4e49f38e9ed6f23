#!/usr/bin/env python3
"""Shows results as tables and plots. As a command, puts them into docs/performance.md.

Usage: report.py RESULTS_JSON [DOCS_FOLDER]
"""

import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from model import size_text
from rig import SOURCE

Json = dict[str, Any]
HEADINGS = ["Measure", "anyrdma", "Peer", "Peer's figure", "Ratio", "Target", ""]
# The rows that docs/performance.md shows. `make bench` prints all.
PUBLISHED = {
    "local.send_lat", "local.send_lat_floor", "local.send_rate", "local.write_lat",
    "local.write_lat_polling", "local.send_bw_64k", "local.write_bw_64k", "local.write_bw_64k_pool",
    "consumed.private_send_bw_64k", "ring.write_bw_64k",
    "mapped.adopted_write_lat", "mapped.adopted_write_rate", "mapped.shared_write_bw_64k",
    "mpi.lat", "mpi.bw", "wire.send_lat", "wire.write_bw", "proxy.write_bw_out", "proxy.send_lat",
    "growth.idle_cpu", "growth.idle_memory", "growth.qps_10000_memory",
}
BEGIN, END = "<!-- results: written by `make bench-docs` -->", "<!-- end of results -->"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(side: Json, unit: str) -> str:
    if "median" not in side:
        return "failed" if "failed" in side else "skipped"
    spread = f" ±{side['spread']:.0%}" if len(side["samples"]) > 1 else ""
    return f"{number(side['median'])} {unit}{spread}"


def cells(row: Json) -> list[str]:
    peer, target, ratio = row.get("peer"), row.get("target"), row.get("ratio")
    bound_unit = "×" if peer else row["unit"]
    return [row["title"], figure(row["ours"], row["unit"]),
            peer["label"] if peer else "", figure(peer, row["unit"]) if peer else "",
            "" if ratio is None else f"{ratio:.2f}",
            f"{target['sign']} {target['bound']:g} {bound_unit}" if target else "",
            {True: "met", False: "MISSED", None: ""}[target["met"]] if target else ""]


def tables(results: Json) -> Iterator[tuple[str, list[list[str]]]]:
    for title, rows in itertools.groupby(results["rows"], lambda row: str(row["group"])):
        yield title, [cells(row) for row in rows]


def score(results: Json) -> str:
    met = [row["target"]["met"] for row in results["rows"] if "target" in row]
    unknown = f", {met.count(None)} not measured" if None in met else ""
    return f"Targets: {met.count(True)} met, {met.count(False)} missed{unknown}."


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def as_text(results: Json) -> str:
    lines = []
    for title, rows in tables(results):
        lines += ["", title, *aligned([HEADINGS, *rows])]
    return "\n".join([*lines, "", score(results)]).replace("`", "'")


def as_markdown(results: Json) -> str:
    machine = results["machine"]
    guest = f", in a {machine['hypervisor']} guest" if machine["hypervisor"] else ""
    packages = ", ".join(f"{name} {version}" for name, version in machine["packages"].items())
    lines = [f"Measured on {machine['cpu']} with {machine['cpus']} CPUs{guest}, "
             f"Linux {machine['kernel']}.", f"Packages: {packages}."]
    rows = [row for row in results["rows"] if row["name"] in PUBLISHED]
    for title, table in tables({"rows": rows}):
        lines += ["", f"### {title}", "", "| Measure | anyrdma | Peer |", "|---|---|---|"]
        for measure, ours, peer, theirs, *_ in table:
            lines.append(f"| {measure} | {ours} | {f'{theirs}, {peer}' if peer else ''} |")
    lines += ["", "### By message size"]
    for plot in results["plots"]:
        lines += ["", f"![{plot['title']}](images/{plot_file(plot)})"]
    return "\n".join(lines)


def plot_file(plot: Json) -> str:
    return f"{plot['name'].partition('.')[2]}.svg"


def draw(plot: Json, folder: Path) -> None:
    import matplotlib.figure  # slow to load, and most partial runs draw nothing

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "anyrdma"})
    sheet = matplotlib.figure.Figure(figsize=(8, 4.5), layout="constrained")
    axes = sheet.subplots()
    for line in plot["lines"]:
        if line["points"]:
            axes.plot(*zip(*line["points"]), "o-" if line["ours"] else "x--", label=line["label"],
                      linewidth=2 if line["ours"] else 1, markersize=4)
    sizes = sorted({size for line in plot["lines"] for size, _ in line["points"]})
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [size_text(size) for size in sizes])
    if plot["unit"] == "µs":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set(title=plot["title"], xlabel="Message size", ylabel=plot["unit"])
    axes.grid(alpha=0.3)
    axes.legend()
    folder.mkdir(parents=True, exist_ok=True)
    sheet.savefig(folder / plot_file(plot), metadata={"Date": None})


def save(results: Json, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    for plot in results["plots"]:
        draw(plot, path.parent)


def publish(path: str, docs: str | Path = SOURCE / "docs") -> str | None:
    """Returns the reason if it refuses."""
    if not Path(path).exists():
        return f"{path} does not exist; run `make bench` first."
    results = json.loads(Path(path).read_text())
    if results["seconds"] < 1:
        return f"{path} comes from --quick, whose figures are too rough to publish."
    page = Path(docs) / "performance.md"
    text, found = re.subn(f"{re.escape(BEGIN)}.*{re.escape(END)}",
                          lambda _: f"{BEGIN}\n{as_markdown(results)}\n\n{END}",
                          page.read_text(), flags=re.DOTALL)
    if not found:
        return f"{page} lacks the lines {BEGIN} and {END}."
    for plot in results["plots"]:
        draw(plot, page.parent / "images")
    page.write_text(text)
    return None


if __name__ == "__main__":
    sys.exit(publish(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
