"""Costs that must not grow: with objects, peers, threads, pollers and sizes, or while idle."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from model import LATENCY, MIB, RATE, Figures, Quantity, Row, Run, at_least, at_most
from rig import ProgramError, Rig
from tools import ADOPT, RING_ONLY, longer, own

TITLE = "Growth"
ORDER = 90
RESIDENT = Quantity("resident_mib", "MiB")
CPU = Quantity("cpu_ms", "ms")
KEPT = Quantity("kept_percent", "%")


def growth(label: str, *arguments: object) -> Run:
    return own(label, "bench_growth", *arguments, options=[])


def tenfold_rows(mode: str, noun: str, usual: int, run_for: Callable[[int], Run]) -> list[Row]:
    """All that ten times the usual number costs, beside what the usual number does."""
    large, small = (replace(run_for(count), label=f"{count:,}") for count in (10 * usual, usual))
    return [Row(f"{mode}_{name}", f"{what} for {10 * usual:,} {noun}", quantity, large, small,
                at_most(12))
            for name, what, quantity in (("time", "CPU time", CPU), ("memory", "Memory", RESIDENT))]


def scale_rows(mode: str, noun: str, usual: int) -> list[Row]:
    def run_for(count: int) -> Run:
        return growth(f"{count:,}", mode, count)

    return [*tenfold_rows(mode, noun, usual, run_for),
            Row(f"{mode}_lat", f"Send latency beside {10 * usual:,} {noun}", LATENCY,
                run_for(10 * usual), growth("alone", "regions", 1), at_most(1.2))]


def kept_percent(ours: Figures, memcpy: Figures) -> float:
    """The worst share of a smaller size's bandwidth that a larger size keeps.

    What memcpy loses between the same sizes is due to the caches, and is forgiven."""
    sizes = sorted(ours, key=int)
    return 100 * min(ours[large] / ours[small] / min(1, memcpy[large] / memcpy[small])
                     for index, small in enumerate(sizes) for large in sizes[index + 1:])


def cliff_row(name: str, verb: str, options: tuple[str, ...]) -> Row:
    def call(rig: Rig) -> Figures:
        return {KEPT.key: kept_percent(
            own("", "bench_sweep", "verb", verb, options=options).call(rig),
            own("", "bench_sweep", "memcpy").call(rig))}

    setting = f", `{' '.join(options)}`" if options else ""
    return Row(f"cliff_{name}", f"{verb.title()} bandwidth in its worst dip between sizes{setting}",
               KEPT, longer(Run(f"{verb} sweep", options, call), 4), target=at_least(75))


def start_delay(rig: Rig) -> Figures:
    def time_of(*command: object) -> float:
        words = [str(word) for word in command]
        start = time.perf_counter()
        if os.waitpid(os.posix_spawn(words[0], words, os.environ), 0)[1] != 0:
            raise ProgramError(f"{words} failed")
        return time.perf_counter() - start

    true, delays, end = rig.program("true"), [], time.monotonic() + rig.seconds
    while time.monotonic() < end:
        delays.append(time_of(*rig.device(), true) - time_of(true))
    return {"delay_ms": 1000 * statistics.median(delays)}


IDLE = longer(growth("idle", "idle"), 4)
REGISTER = growth("the system call that checks it", "register")

ROWS = [
    Row("idle_cpu", "An idle connected process: share of a core", Quantity("cpu_percent", "%"),
        IDLE, target=at_most(1)),
    Row("idle_memory", "An idle connected process: all resident memory", RESIDENT, IDLE,
        target=at_most(8)),
    Row("start", "Delay to the start of a program that uses no RDMA", Quantity("delay_ms", "ms"),
        Run("start-up", (), start_delay), target=at_most(1)),
    *scale_rows("peers", "peer processes", 32),
    *scale_rows("qps", "connected QPs", 1000),
    Row("qps_10000_memory", "Memory for each of 10,000 connected QPs", Quantity("each_kib", "KiB"),
        growth("10,000", "qps", 10_000), target=at_most(4)),
    *scale_rows("cqs", "CQs, each with a connected QP", 300),
    *scale_rows("regions", "regions", 10_000),
    *tenfold_rows("connections", "rdma_cm connections", 1000,
                  lambda count: own("", "bench_connect", "many", count, options=[])),
    Row("register", "Registering and deregistering 256 B", LATENCY, REGISTER, REGISTER, at_most(2),
        peer_quantity=Quantity("system_call_us", "µs")),
    Row("sparse", "Memory committed by a sparse region of 64 GiB", RESIDENT,
        growth("sparse", "sparse", 65536 * MIB), target=at_most(1)),
    Row("threads", "Send rate of each of two threads on separate CQs", RATE,
        growth("two threads", "threads", 2), growth("one thread", "threads", 1), at_least(0.9)),
    Row("one_core", "Send latency, both ends polling on one core", LATENCY,
        growth("one core", "ranks", 2, 1), target=at_most(50)),
    Row("eight_ranks", "Send latency, eight ranks polling on two cores", LATENCY,
        growth("eight ranks", "ranks", 8, 2), target=at_most(50)),
    cliff_row("send", "send", ()),
    cliff_row("write", "write", ()),
    cliff_row("write_adopted", "write", ADOPT),
    cliff_row("read_ring", "read", RING_ONLY),
]
