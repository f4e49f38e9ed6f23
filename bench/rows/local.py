"""Private memory on one host with default settings, mostly under stock perftest."""

import json
from dataclasses import replace

from model import (BANDWIDTH, KIB, LATENCY, MIB, RATE, ROUND_TRIP, Figures, Row, Run, at_least,
                   at_most)
from rig import Rig, free_port, need_memory
from tools import (CACHE_LINE, LARGE_SIZES, VERBS, bandwidth_name, bandwidth_title, figures_of,
                   numbers_in, own, perftest, stream, ucx)

TITLE = "One host, default settings, private memory"
ORDER = 10
POOL = 2048 * MIB  # on each side, and far beyond any cache


def libfabric_shm(rig: Rig) -> Figures:
    def counted(count: int) -> tuple[dict[str, float], float]:
        port = free_port()
        command = [rig.program("fi_pingpong"), "-p", "shm", "-e", "rdm", "-S", 8, "-I", count]
        _, output = rig.pair([*command, "-B", port], [*command, "-P", port, "127.0.0.1"], port)
        time = 1 / numbers_in(output, "8 ")[-1]
        return figures_of(time, 8, 2), 2 * time * count / 1e6

    return rig.for_long_enough("fi_pingpong", 20000, counted)


def to_polling_target(verb: str) -> Run:
    """perftest's targets never poll, so this takes `anyrdma perf`."""

    def call(rig: Rig) -> Figures:
        target = [] if verb == "send" else ["--target", "polling"]
        output = rig.start([rig.anyrdma, "perf", f"{verb}-lat", "-s", 8, "-D", rig.seconds,
                            "--cpu", ",".join(map(str, rig.cpus)), "--memory", "private", *target,
                            "--json"]).finish()
        mean_ns = json.loads(output)["results"][0]["latency_ns"]["mean"]
        return figures_of(mean_ns / 1000, 8, 2 if verb in ("send", "write") else 1)

    return Run(f"anyrdma {verb}", ("polling target",), call)


def if_pools_fit(run: Run) -> Run:
    def call(rig: Rig) -> Figures:
        need_memory(2 * POOL + 512 * MIB)
        return run.call(rig)

    return replace(run, call=call)


def pool_row(size: int) -> Row:
    return Row(f"{bandwidth_name('write', size)}_pool",
               bandwidth_title("write", size, f"over a pool of {POOL >> 30} GiB"), BANDWIDTH,
               if_pools_fit(stream("unread", "write", "private", size, POOL // size)),
               if_pools_fit(own("memcpy over such a pool", "bench_baseline", "memcpy-pool", size,
                                POOL // size)), at_least(0.9))


SEND = perftest("ib_send_lat", 8)

ROWS = [
    Row("send_lat", "Send latency, 8 B", LATENCY, SEND, ucx("tag_lat", 8), at_most(0.9),
        limit=CACHE_LINE),
    Row("send_lat_libfabric", "Send latency, 8 B", LATENCY, SEND,
        Run("libfabric shm", (), libfabric_shm)),
    Row("event_lat", "Send latency with events, 8 B", LATENCY,
        perftest("ib_send_lat", 8, arguments=["-e"]),
        own("pipe ping-pong", "bench_baseline", "pipe"), at_most(1.1)),
    Row("send_rate", "Send rate, 8 B", RATE, perftest("ib_send_bw", 8), ucx("tag_bw", 8),
        at_least(1.5)),
    Row("write_lat", "Write latency, 8 B, passive target", LATENCY, perftest("ib_write_lat", 8),
        own("process_vm_writev ping-pong", "bench_baseline", "process-vm-ping"), at_most(1.2)),
    Row("write_lat_ucx", "Write latency, 8 B, passive target", LATENCY, perftest("ib_write_lat", 8),
        ucx("ucp_put_lat", 8)),
    Row("write_lat_polling", "Write latency, 8 B, polling target", LATENCY,
        to_polling_target("write"), to_polling_target("send"), at_most(1.2)),
    *(Row(f"{verb}_lat_polling", f"{verb.title()} round trip, 8 B, polling target", ROUND_TRIP,
          to_polling_target(verb), to_polling_target("send"), at_most(1.2))
      for verb in ("read", "atomic")),
    *(Row(bandwidth_name(verb, size), bandwidth_title(verb, size), BANDWIDTH,
          perftest(f"ib_{verb}_bw", size), ucx("tag_bw", size), at_least(1.4))
      for size in LARGE_SIZES for verb in VERBS),
    Row("write_bw_64k_system_call", "Write bandwidth, 64 KiB", BANDWIDTH,
        perftest("ib_write_bw", 64 * KIB),
        own("process_vm_writev loop", "bench_baseline", "process-vm", 64 * KIB), at_least(0.8)),
    *map(pool_row, LARGE_SIZES),
]
