"""What a program gets whose memory cannot be mapped by its peer, such as one with threads."""

import json

from model import (BANDWIDTH, KIB, LATENCY, MIB, RATE, ROUND_TRIP, Figures, Row, Run, at_least,
                   at_most, size_text)
from rig import Rig
from tools import NO_ZEROCOPY, RING_ONLY, figures_of, own, perftest, ucx

TITLE = "One host, `--zerocopy off`"
ORDER = 20
VERBS = ("send", "write", "read")


def to_polling_target(verb: str) -> Run:
    """perftest's targets never poll, so this takes `anyrdma perf`."""

    def call(rig: Rig) -> Figures:
        target = [] if verb == "send" else ["--target", "polling"]
        output = rig.start([*rig.device(*NO_ZEROCOPY), rig.anyrdma, "perf", f"{verb}-lat", "-s", 8,
                            "-D", rig.seconds, "--cpu", ",".join(map(str, rig.cpus)),
                            "--memory", "private", *target, "--json"]).finish()
        mean_ns = json.loads(output)["results"][0]["latency_ns"]["mean"]
        return figures_of(mean_ns / 1000, 8, 2 if verb in ("send", "write") else 1)

    return Run(f"anyrdma {verb}", ("polling target",), call)


ROWS = [
    Row("send_lat", "Send latency, 8 B", LATENCY, perftest("ib_send_lat", 8, NO_ZEROCOPY),
        ucx("tag_lat", 8), at_most(1.0)),
    Row("send_rate", "Send rate, 8 B", RATE, perftest("ib_send_bw", 8, NO_ZEROCOPY),
        ucx("tag_bw", 8), at_least(2)),
    Row("write_lat", "Write latency, 8 B, passive target", LATENCY,
        perftest("ib_write_lat", 8, NO_ZEROCOPY), ucx("ucp_put_lat", 8)),
    Row("write_lat_polling", "Write latency, 8 B, polling target", LATENCY,
        to_polling_target("write"), to_polling_target("send"), at_most(1.2)),
    *(Row(f"{verb}_lat_polling", f"{verb.title()} round trip, 8 B, polling target", ROUND_TRIP,
          to_polling_target(verb), to_polling_target("send"), at_most(1.2))
      for verb in ("read", "atomic")),
    *(Row(f"{verb}_bw_{size // KIB}k", f"{verb.title()} bandwidth, {size_text(size)}", BANDWIDTH,
          perftest(f"ib_{verb}_bw", size, NO_ZEROCOPY), ucx("tag_bw", size), at_least(1.0))
      for size in (64 * KIB, MIB) for verb in VERBS),
    Row("write_bw_64k_system_call", "Write bandwidth, 64 KiB", BANDWIDTH,
        perftest("ib_write_bw", 64 * KIB, NO_ZEROCOPY),
        own("process_vm_writev loop", "bench_baseline", "process-vm", 64 * KIB), at_least(0.8)),
    *(Row(f"{verb}_bw_64k_ring", f"{verb.title()} bandwidth, 64 KiB, `--process-vm off`", BANDWIDTH,
          perftest(f"ib_{verb}_bw", 64 * KIB, RING_ONLY),
          own("two-copy ring", "bench_baseline", "ring", 64 * KIB), at_least(0.9))
      for verb in VERBS),
]
