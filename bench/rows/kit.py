"""The kit's pool and channel, and `anyrdma perf` beside perftest."""

import json

from model import BANDWIDTH, KIB, LATENCY, RATE, Figures, Row, Run, at_least, at_most
from rig import Rig
from tools import figures_of, own, perftest

TITLE = "The kit"
ORDER = 70


def perf(label: str, test: str, size: int, *arguments: str) -> Run:
    def call(rig: Rig) -> Figures:
        command = [rig.anyrdma, "perf", test, "--size", size, "--duration", rig.seconds, "--json",
                   "--cpu", f"{rig.cpus[1]},{rig.cpus[0]}", *arguments]
        result = json.loads(rig.start(command).finish().splitlines()[-1])["results"][0]
        # From the rate, which gives the mean, as perftest's timed runs do.
        legs = 2 if test.endswith("-lat") else 1
        return figures_of(1e6 / result["messages_per_second"] / legs, size, legs)

    return Run(label, (test, size, *arguments), call)


def pool(label: str, mode: str, threads: int) -> Run:
    return own(label, "bench_pool", "pool", mode, threads, options=[])


SEND = perf("raw send", "send-lat", 8)
SEND_RATE = perf("with locks", "send-bw", 8)

ROWS = [
    Row("pool", "Pool get and put, single-thread mode", RATE, pool("pool", "single", 1),
        own("malloc and free", "bench_pool", "malloc", 1), at_least(1)),
    Row("pool_threads", "Pool get and put, two threads", RATE, pool("two threads", "shared", 2),
        pool("one thread", "shared", 1)),
    Row("channel_lat", "Channel latency, 8 B", LATENCY, perf("channel", "channel-lat", 8), SEND,
        at_most(1.2)),
    Row("channel_bw", "Channel bandwidth, 1 MiB", BANDWIDTH,
        perf("copied", "channel-bw", 1024 * KIB), perf("raw read", "read-bw", 1024 * KIB)),
    Row("no_lock_rate", "Send rate with --no_lock, 8 B", RATE,
        perf("--no_lock", "send-bw", 8, "--no_lock"), SEND_RATE),
    Row("perf_send_lat", "anyrdma perf: send latency, 8 B", LATENCY, SEND,
        perftest("ib_send_lat", 8), at_most(1.15)),
    Row("perf_send_rate", "anyrdma perf: send rate, 8 B", RATE, SEND_RATE,
        perftest("ib_send_bw", 8), at_least(0.85)),
    Row("perf_write_bw", "anyrdma perf: write bandwidth, 64 KiB", BANDWIDTH,
        perf("perf", "write-bw", 64 * KIB, "--memory", "private"),  # as perftest's is
        perftest("ib_write_bw", 64 * KIB), at_least(0.85)),
]
