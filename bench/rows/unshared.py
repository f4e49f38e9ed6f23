"""What a program gets whose memory cannot be mapped by its peer, such as one with threads."""

from model import BANDWIDTH, KIB, LATENCY, MIB, RATE, Row, at_least, at_most, size_text
from tools import NO_ZEROCOPY, RING_ONLY, own, perftest, ucx

TITLE = "One host, `--zerocopy off`"
ORDER = 20
VERBS = ("send", "write", "read")

ROWS = [
    Row("send_lat", "Send latency, 8 B", LATENCY, perftest("ib_send_lat", 8, NO_ZEROCOPY),
        ucx("tag_lat", 8), at_most(1.0)),
    Row("send_rate", "Send rate, 8 B", RATE, perftest("ib_send_bw", 8, NO_ZEROCOPY),
        ucx("tag_bw", 8), at_least(2)),
    Row("write_lat", "Write latency, 8 B, passive target", LATENCY,
        perftest("ib_write_lat", 8, NO_ZEROCOPY), ucx("ucp_put_lat", 8)),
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
