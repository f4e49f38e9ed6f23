"""Memory that the peer maps: shared memory, and perftest's private memory once it is adopted."""

from model import BANDWIDTH, LATENCY, RATE, Row, Run, at_least, at_most
from tools import (ADOPT, CACHE_LINE, LARGE_SIZES, VERBS, bandwidth_name, bandwidth_title, own,
                   perftest, stream, ucx)

TITLE = "One host, shared memory and `--zerocopy always`"
ORDER = 20
ADOPTED = "`--zerocopy always`"


def bandwidth_rows(verb: str, size: int) -> list[Row]:
    def rows(memory: str, remark: str, ours: Run) -> list[Row]:
        name, title = f"{memory}_{bandwidth_name(verb, size)}", bandwidth_title(verb, size, remark)
        test, bound = ("tag_bw", 1.5) if verb == "send" else ("ucp_put_bw", 1.0)
        return [Row(name, title, BANDWIDTH, ours, own("memcpy", "bench_baseline", "memcpy", size),
                    at_least(0.9)),
                Row(f"{name}_ucx", title, BANDWIDTH, ours, ucx(test, size), at_least(bound))]

    return [*rows("shared", "shared memory", stream("unread", verb, "shared", size, 1)),
            *rows("adopted", ADOPTED, perftest(f"ib_{verb}_bw", size, ADOPT))]


ROWS = [
    *(Row(f"adopted_{verb}_lat", f"{verb.title()} latency, 8 B, {ADOPTED}", LATENCY,
          perftest(f"ib_{verb}_lat", 8, ADOPT), ucx(test, 8), at_most(bound),
          limit=CACHE_LINE if verb == "write" else None)
      for verb, test, bound in (("write", "ucp_put_lat", 1.1), ("read", "ucp_get", 1.2),
                                ("atomic", "ucp_fadd", 1.2))),
    Row("adopted_write_rate", f"Write rate, 8 B, {ADOPTED}", RATE,
        perftest("ib_write_bw", 8, ADOPT), ucx("ucp_put_bw", 8), at_least(0.7)),
    *(row for size in LARGE_SIZES for verb in VERBS for row in bandwidth_rows(verb, size)),
]
