"""A receiver that reads every byte, which must then reach its cache. perftest's reads none."""

from model import BANDWIDTH, KIB, Row, size_text
from tools import LARGE_SIZES, own, stream

TITLE = "One host, default settings, a receiver that reads the data"
ORDER = 12
BUFFERS = 8

ROWS = [
    Row(f"{memory}_{verb}_bw_{size // KIB}k", f"{noun}, {size_text(size)}, {memory} memory",
        BANDWIDTH, stream("consumed", verb, memory, size, BUFFERS),
        own("two-copy ring, also read", "bench_baseline", "ring-consumed", size, BUFFERS))
    for memory in ("private", "shared") for size in LARGE_SIZES
    for verb, noun in (("send", "Send"), ("write", "Write with immediate"))
]
