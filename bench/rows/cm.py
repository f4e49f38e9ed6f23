"""Setting up a connection, from the first call until the server's program has accepted."""

from model import LATENCY, Row
from tools import own

TITLE = "Connections"
ORDER = 40

ROWS = [
    Row("connect", "rdma_cm connection set-up, with its QPs", LATENCY,
        own("anyrdma", "bench_connect", "rdma", options=[]),
        own("loopback TCP", "bench_connect", "tcp")),
]
