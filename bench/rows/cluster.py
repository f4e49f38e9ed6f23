"""Clusters: what their hosts cost, and their links."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from model import BANDWIDTH, KIB, LATENCY, Figures, Quantity, Row, Run, at_least, at_most
from rig import Host, Process, Rig, Unavailable
from tools import Network, perftest

TITLE = "A cluster"
ORDER = 75
START = Quantity("start_s", "s")
MEMORY = Quantity("memory_mib", "MiB")
LINK_RATE = Quantity("gbit_per_s", "Gbit/s")
IN_CLUSTER = ("--fabric", "/dev/shm/.anyrdma-cluster")


@contextmanager
def cluster(rig: Rig, script: str, *options: object) -> Iterator[Process]:
    """From when the script has printed a line that ends in `ready`."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True, check=False).returncode:
        raise Unavailable("this user may not create namespaces")
    with rig.start([rig.anyrdma, "cluster", "run", *options, "--", "sh", "-c", script]) as running:
        running.wait_until(lambda: "ready\n" in running.output)
        yield running


def kernel_kib() -> int:
    """The hosts have no processes, so they are all in the kernel's memory."""
    fields = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
    return sum(int(fields[name]) for name in ("Slab", "Percpu", "VmallocUsed", "Shmem"))


def settled_kib() -> int:
    """The kernel frees an earlier cluster's namespaces in the background."""
    before, now = 1 << 60, kernel_kib()
    while before - now > 256:
        time.sleep(1)
        before, now = now, kernel_kib()
    return now


def processes_kib(pid: int) -> int:
    """Of the command and of its child, the supervisor."""
    pids = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    texts = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in pids)
    return sum(int(re.findall(r"^Pss: +(\d+)", text, re.MULTILINE)[0]) for text in texts)


def start_up(hosts: int) -> Run:
    def call(rig: Rig) -> Figures:
        before = settled_kib()
        start = time.monotonic()
        script = f"ssh node{hosts} echo ready; exec sleep inf"
        with cluster(rig, script, "--hosts", hosts) as running:
            return {START.key: time.monotonic() - start,
                    MEMORY.key: (kernel_kib() - before + processes_kib(running.pid)) / KIB}

    return Run(f"{hosts} hosts", (hosts,), call)


def descendant(pid: int, name: str) -> int | None:
    for child in map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        if Path(f"/proc/{child}/cmdline").read_text().startswith(name):
            return child
        if found := descendant(child, name):
            return found
    return None


def network(*options: str) -> Network:
    @contextmanager
    def hosts(rig: Rig) -> Iterator[tuple[Host, Host]]:
        def host(number: int) -> Host:
            def holder() -> int | None:
                return descendant(running.pid, f"sleep\0{number}000")

            running.wait_until(lambda: bool(holder()))
            return Host(f"10.91.0.{number}", "eth0", ("nsenter", f"--target={holder()}", "--all",
                                                      "--preserve-credentials"))

        script = "ssh -f node2 exec sleep 2000; echo ready; exec sleep 1000"
        with cluster(rig, script, *options) as running:
            yield host(2), host(1)

    return Network(" ".join(["cluster", *options]), hosts)


def between_hosts(program: str, size: int, *options: str) -> Run:
    return perftest(program, size, IN_CLUSTER, network=network(*options))


def in_bits(run: Run) -> Run:
    return replace(run, call=lambda rig: {LINK_RATE.key: 8 * run.call(rig)[BANDWIDTH.key]})


def on_one_host(program: str, size: int) -> Run:
    return replace(perftest(program, size), label="one host")


ROWS = [
    Row("start_20", "Start of 20 hosts", START, start_up(20)),
    Row("start_200", "Start of 200 hosts", START, start_up(200), target=at_most(20)),
    Row("memory_20", "Memory for 20 hosts", MEMORY, start_up(20)),
    Row("memory_200", "Memory for 200 hosts", MEMORY, start_up(200)),
    Row("send_lat", "Send latency between hosts, 8 B", LATENCY, between_hosts("ib_send_lat", 8),
        on_one_host("ib_send_lat", 8), at_most(1.3)),
    Row("write_bw", "Write bandwidth between hosts, 64 KiB", BANDWIDTH,
        between_hosts("ib_write_bw", 64 * KIB), on_one_host("ib_write_bw", 64 * KIB)),
    Row("rate", "The same with `--rate 10G`", LINK_RATE,
        in_bits(between_hosts("ib_write_bw", 64 * KIB, "--rate", "10G")), target=at_least(9)),
    Row("latency", "Send latency with `--latency 5us`", LATENCY,
        between_hosts("ib_send_lat", 8, "--latency", "5us")),
]
