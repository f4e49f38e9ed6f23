"""Latency and bandwidth against the size of a message."""

from functools import partial

from model import BANDWIDTH, LATENCY, MIB, Plot
from tools import ADOPT, perftest, ucx

TITLE = "Sizes"
ORDER = 80
SIZES = [*(8**step for step in range(1, 8)), 8 * MIB]

PLOTS = [
    Plot("latency", "One-way latency between two processes", LATENCY, SIZES,
         {"anyrdma, ib_send_lat": partial(perftest, "ib_send_lat"),
          "anyrdma, ib_write_lat": partial(perftest, "ib_write_lat"),
          "anyrdma, ib_write_lat, --zerocopy always":
              partial(perftest, "ib_write_lat", options=ADOPT)},
         {"UCX shared memory, tag_lat": partial(ucx, "tag_lat"),
          "UCX shared memory, ucp_put_lat": partial(ucx, "ucp_put_lat")}),
    Plot("bandwidth", "Bandwidth between two processes", BANDWIDTH, SIZES,
         {"anyrdma, ib_send_bw": partial(perftest, "ib_send_bw"),
          "anyrdma, ib_write_bw": partial(perftest, "ib_write_bw"),
          "anyrdma, ib_write_bw, --zerocopy always":
              partial(perftest, "ib_write_bw", options=ADOPT)},
         {"UCX shared memory, tag_bw": partial(ucx, "tag_bw"),
          "UCX shared memory, ucp_put_bw": partial(ucx, "ucp_put_bw")}),
]
