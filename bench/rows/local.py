"""Stock perftest on one host with default settings, beside UCX's shared memory."""

from model import (BANDWIDTH, KIB, LATENCY, MIB, RATE, Figures, Row, Run, at_least, at_most,
                   size_text)
from rig import Rig, free_port
from tools import figures_of, numbers_in, own, perftest, ucx

TITLE = "One host, default settings"
ORDER = 10


def libfabric_shm(rig: Rig) -> Figures:
    def counted(count: int) -> tuple[dict[str, float], float]:
        port = free_port()
        command = [rig.program("fi_pingpong"), "-p", "shm", "-e", "rdm", "-S", 8, "-I", count]
        _, output = rig.pair([*command, "-B", port], [*command, "-P", port, "127.0.0.1"], port)
        time = 1 / numbers_in(output, "8 ")[-1]
        return figures_of(time, 8, 2), 2 * time * count / 1e6

    return rig.for_long_enough("fi_pingpong", 20000, counted)


def bandwidth_rows(size: int) -> list[Row]:
    def row(verb: str, suffix: str, peer: Run, bound: float) -> Row:
        return Row(f"{verb}_bw_{size // KIB}k{suffix}",
                   f"{verb.title()} bandwidth, {size_text(size)}", BANDWIDTH,
                   perftest(f"ib_{verb}_bw", size), peer, at_least(bound))

    peers = [("", ucx("ucp_put_bw", size), 1.0),
             ("_memcpy", own("memcpy", "bench_baseline", "memcpy", size), 0.9)]
    return [row("send", "", ucx("tag_bw", size), 1.5),
            *(row(verb, *peer) for verb in ("write", "read") for peer in peers)]


SEND = perftest("ib_send_lat", 8)

ROWS = [
    Row("send_lat", "Send latency, 8 B", LATENCY, SEND, ucx("tag_lat", 8), at_most(1.0)),
    Row("send_lat_libfabric", "Send latency, 8 B", LATENCY, SEND,
        Run("libfabric shm", (), libfabric_shm)),
    Row("send_lat_floor", "Send latency, 8 B", LATENCY, SEND,
        own("cache-line ping-pong", "bench_baseline", "cache-line")),
    Row("write_lat", "Write latency, 8 B", LATENCY, perftest("ib_write_lat", 8),
        ucx("ucp_put_lat", 8), at_most(1.1)),
    Row("read_lat", "Read latency, 8 B", LATENCY, perftest("ib_read_lat", 8), ucx("ucp_get", 8),
        at_most(1.2)),
    Row("atomic_lat", "Atomic latency, 8 B", LATENCY, perftest("ib_atomic_lat", 8),
        ucx("ucp_fadd", 8), at_most(1.2)),
    Row("event_lat", "Send latency with events, 8 B", LATENCY,
        perftest("ib_send_lat", 8, arguments=["-e"]),
        own("pipe ping-pong", "bench_baseline", "pipe"), at_most(1.1)),
    Row("send_rate", "Send rate, 8 B", RATE, perftest("ib_send_bw", 8), ucx("tag_bw", 8),
        at_least(2)),
    Row("write_rate", "Write rate, 8 B", RATE, perftest("ib_write_bw", 8), ucx("ucp_put_bw", 8),
        at_least(0.7)),
    *bandwidth_rows(64 * KIB),
    *bandwidth_rows(MIB),
]
