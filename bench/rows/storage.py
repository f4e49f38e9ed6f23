"""Mixed requests. The default meets the better forced way when it meets both of these targets."""

from model import REQUESTS, Row, Run, at_least
from tools import BUSY_LOOPS, longer, own

TITLE = "One host, a storage target beside four busy loops"
ORDER = 26


def storage(label: str, *options: str) -> Run:
    return longer(own(label, "bench_storage", "read", BUSY_LOOPS, options=options), 4)


ROWS = [
    Row(f"write_then_send_{way}", "A 4 KiB write and then a send, 32 deep", REQUESTS,
        storage("default settings"), storage(f"`--process-vm {way}`", "--process-vm", way),
        at_least(0.9))
    for way in ("off", "always")
]
