#!/usr/bin/env python3
"""Shows results as tables and plots. As a command, puts them into the docs and README.md.

Usage: report.py RESULTS_JSON [SOURCE_FOLDER]
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from model import SECONDS, size_text
from rig import SOURCE
from rounds import alike

Json = dict[str, Any]
HEADINGS = ["Measure", "Figure", "Peer", "Peer's figure", "Ratio", "Target", "", "Line cost",
            "Limit"]
# The rows of README.md, with titles that need no heading above them.
HEADLINES = {
    "local.send_lat": "Send latency, 8 B",
    "local.send_rate": "Send rate, 8 B",
    "local.write_lat_ucx": "Write latency, 8 B, passive target",
    "local.send_bw_64k": "Send bandwidth, 64 KiB",
    "local.write_bw_64k": "Write bandwidth, 64 KiB",
    "events.round_trip": "Round trip between programs that sleep in `epoll`",
    "threads.split_send": "Send rate, 8 B, one thread posts and one polls",
    "wire.write_bw": "Write bandwidth over RoCEv2, 64 KiB",
    "wire.send_lat": "Send latency over RoCEv2, 8 B",
}
# The rows that docs/performance.md shows. `make bench` prints all.
PUBLISHED = {
    *HEADLINES, "local.write_lat", "local.write_lat_polling", "local.write_bw_64k_pool",
    "consumed.private_send_bw_64k", "ring.write_bw_64k",
    "mapped.adopted_write_lat", "mapped.adopted_write_rate", "mapped.shared_write_bw_64k",
    "events.round_trip_busy", "events.server_1", "events.server_50",
    "threads.both_send", "threads.split_shared_write", "threads.both_shared_write",
    "mpi.lat", "mpi.bw", "proxy.write_bw_out", "proxy.send_lat",
    *(f"proxy.adapter_{what}{peer}" for what in ("write_bw", "send_lat") for peer in ("", "_direct")),
    *(f"cluster.{what}" for what in ("start_20", "start_200", "memory_20", "memory_200", "send_lat",
                                     "write_bw", "rate", "latency")),
    "growth.idle_cpu", "growth.idle_memory", "growth.qps_10000_memory",
    *(f"growth.{what}_{cost}" for what in ("peers", "qps", "cqs", "regions", "connections")
      for cost in ("time", "memory")),
}
NO_PAIR = "no like pair"
BEGIN, END = "<!-- results: written by `make bench-docs` -->", "<!-- end of results -->"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(side: Json, unit: str) -> str:
    if "median" not in side:
        return "failed" if "failed" in side else "skipped"
    spread = f" ±{side['spread']:.0%}" if len(side["samples"]) > 1 else ""
    return f"{number(side['median'])} {unit}{spread}"


def ratio_text(result: Json) -> str:
    if result.get("pairs") == 0:
        return NO_PAIR
    return "" if result.get("ratio") is None else f"{result['ratio']:.2f}"


def line_text(row: Json) -> str:
    """The cost at which the row's figures were taken, and the ratio at any other."""
    if not row.get("line_ns"):
        return ""
    others = (f"; {ratio_text(other)} at {other['line_ns']:.0f} ns" for other in row["other_costs"])
    pairs = f"{row['pairs']} pairs" if row["pairs"] > 1 else "1 pair"
    return f"{row['line_ns']:.0f} ns, {pairs}{''.join(others)}"


def limit_text(row: Json) -> str:
    """The ratio of the bare program to the row's peer."""
    if not (limit := row.get("limit")):
        return ""
    text = ratio_text(limit) or figure(limit["ours"], row["unit"])
    if limit.get("line_ns") and not alike(limit["line_ns"], row.get("line_ns", 0)):
        text += f" at {limit['line_ns']:.0f} ns"
    return f"{text}, {limit['ours']['label']}"


def cells(row: Json) -> list[str]:
    peer, target = row.get("peer"), row.get("target")
    bound_unit = "×" if peer else row["unit"]
    return [row["title"], figure(row["ours"], row["unit"]),
            peer["label"] if peer else "", figure(peer, row["unit"]) if peer else "",
            ratio_text(row),
            f"{target['sign']} {target['bound']:g} {bound_unit}" if target else "",
            {True: "met", False: "MISSED", None: ""}[target["met"]] if target else "",
            line_text(row), limit_text(row)]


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


def markdown_table(headings: list[str], rows: list[list[str]]) -> list[str]:
    """Without the columns that are empty."""
    columns = [column for column in zip(headings, *rows) if any(column[1:])]
    lines = [f"| {' | '.join(row)} |" for row in zip(*columns)]
    return [*lines[:1], "|---" * len(columns) + "|", *lines[1:]]


def as_headlines(results: Json) -> str:
    by_name = {row["name"]: row for row in results["rows"]}
    table = []
    for name, title in HEADLINES.items():
        if row := by_name.get(name):
            ours, theirs = (figure(row[side], row["unit"]).partition(" ±")[0]
                            for side in ("ours", "peer"))
            doubt = f" ({NO_PAIR} of runs)" if row["pairs"] == 0 else ""
            table.append([title, ours, f"{theirs}, {row['peer']['label']}{doubt}"])
    return "\n".join(markdown_table(["Measure", "anyrdma", "Peer"], table))


def as_markdown(results: Json) -> str:
    machine = results["machine"]
    guest = f", in a {machine['hypervisor']} guest" if machine["hypervisor"] else ""
    packages = ", ".join(f"{name} {version}" for name, version in machine["packages"].items())
    lines = [f"Measured on {machine['cpu']} with {machine['cpus']} CPUs{guest}, "
             f"Linux {machine['kernel']}.", f"Packages: {packages}."]
    rows = [row for row in results["rows"] if row["name"] in PUBLISHED]
    for title, table in tables({"rows": rows}):
        lines += ["", f"### {title}", "", *markdown_table(
            ["Measure", "anyrdma", "Peer", "Ratio", "Line cost", "Limit"],
            [[measure, ours, f"{theirs}, {peer}" if peer else "", ratio, line, limit]
             for measure, ours, peer, theirs, ratio, _, _, line, limit in table])]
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


def publish(path: str, source: str | Path = SOURCE) -> str | None:
    """Returns the reason if it refuses."""
    if not Path(path).exists():
        return f"{path} does not exist; run `make bench` first."
    results = json.loads(Path(path).read_text())
    if results["seconds"] < SECONDS:
        return f"{path} comes from --quick, whose figures are too rough to publish."
    pages = {Path(source) / "docs/performance.md": as_markdown(results),
             Path(source) / "README.md": as_headlines(results)}
    texts = {}
    for page, part in pages.items():
        before, _, rest = page.read_text().partition(BEGIN)
        _, found, after = rest.partition(END)
        if not found:
            return f"{page} lacks the lines {BEGIN} and {END}."
        texts[page] = f"{before}{BEGIN}\n{part}\n\n{END}{after}"
    for plot in results["plots"]:
        draw(plot, Path(source) / "docs/images")
    for page, text in texts.items():
        page.write_text(text)
    return None


if __name__ == "__main__":
    sys.exit(publish(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
