"""Programs that sleep in epoll, beside the same over loopback TCP."""

from model import REQUESTS, ROUND_TRIP, Row, Run, at_least, at_most
from tools import BUSY_LOOPS, longer, own

TITLE = "One host, programs that sleep in `epoll`"
ORDER = 22
LABELS = {"tcp": "loopback TCP", "eventfd": "eventfd and shared memory"}


def events(transport: str, clients: int, busy_loops: int) -> Run:
    run = own(LABELS.get(transport, f"{transport} with events"), "bench_events", transport, clients,
              busy_loops, options=None if transport in LABELS else [])
    return longer(run, 2) if busy_loops else run


def round_trip(name: str, title: str, busy_loops: int) -> Row:
    return Row(name, title, ROUND_TRIP, events("send", 1, busy_loops), events("tcp", 1, busy_loops),
               at_most(1.0), limit=events("eventfd", 1, busy_loops))


def server(name: str, title: str, clients: int, bound: float) -> Row:
    return Row(name, title, REQUESTS, events("write", clients, 0), events("tcp", clients, 0),
               at_least(bound), limit=events("eventfd", clients, 0))


ROWS = [
    round_trip("round_trip", "Round trip through `epoll`", 0),
    round_trip("round_trip_busy", "Round trip through `epoll`, beside four busy loops", BUSY_LOOPS),
    server("server_1", "Request and response server, 1 client", 1, 1.0),
    server("server_50", "Request and response server, 50 clients", 50, 1.3),
]
