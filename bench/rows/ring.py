"""Private memory where process_vm_readv and process_vm_writev are forbidden, as on Ubuntu."""

from model import BANDWIDTH, Row, at_least
from tools import LARGE_SIZES, RING_ONLY, VERBS, bandwidth_name, bandwidth_title, own, perftest

TITLE = "One host, private memory, `--process-vm off`"
ORDER = 15

ROWS = [
    Row(bandwidth_name(verb, size), bandwidth_title(verb, size), BANDWIDTH,
        perftest(f"ib_{verb}_bw", size, RING_ONLY),
        own("two-copy ring", "bench_baseline", "ring", size), at_least(0.9))
    for size in LARGE_SIZES for verb in VERBS
]
