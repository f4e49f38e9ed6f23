"""Two threads on one QP, beside one thread that both posts and polls."""

from model import RATE, Row, Run, at_least
from tools import own

TITLE = "One host, two threads on one QP"
ORDER = 24
ROLES = {"split": ("One thread posts and one polls", 0.5), "both": ("Two threads post", 0.3)}
TRAFFIC = {"write": "8 B writes", "shared-write": "8 B writes to shared memory",
           "send": "8 B sends"}
BARE = {"split": own("a queue with no lock", "bench_threads", "lock-free", "split"),
        "both": own("a queue under a spin lock", "bench_threads", "spin-lock", "both")}


def threads(traffic: str, roles: str) -> Run:
    return own("one thread" if roles == "one" else "two threads", "bench_threads", traffic, roles,
               options=[])


ROWS = [
    *(Row(f"{roles}_{traffic.replace('-', '_')}", f"{title}, {what}", RATE, threads(traffic, roles),
          threads(traffic, "one"), at_least(bound), limit=BARE[roles])
      for traffic, what in TRAFFIC.items() for roles, (title, bound) in ROLES.items()),
    *(Row(f"{roles}_bare", f"{title}, no RDMA: {BARE[roles].label}", RATE, BARE[roles],
          own("one thread, with no lock", "bench_threads", "lock-free", "one"))
      for roles, (title, _) in ROLES.items()),
]
