"""Setting up a connection, from the first call until the server's program has accepted."""

from model import LATENCY, Row, at_most
from tools import own

TITLE = "Connections"
ORDER = 40

SET_UP = "rdma_cm connection set-up, with its QPs (median)"
OURS = own("anyrdma", "bench_connect", "rdma", options=[])

ROWS = [
    Row("connect", SET_UP, LATENCY, OURS, target=at_most(200)),
    Row("connect_tcp", SET_UP, LATENCY, OURS, own("loopback TCP", "bench_connect", "tcp")),
]
