"""The proxied path beside the direct one.

Each of the two hosts has one CPU. A proxy gets none of its own, and shares that of its client."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from model import BANDWIDTH, KIB, LATENCY, Figures, Quantity, Row, Run, at_least, at_most
from rig import Host, Proxy, Rig, Unavailable, two_hosts
from tools import Network, longer, perftest

TITLE = "Through the proxy"
ORDER = 60
MTU = 9000
SERVER, CLIENT = 0, 1


def start_proxy(rig: Rig, host: Host, side: int) -> Proxy:
    return Proxy(rig.anyrdma, "--affinity", rig.cpus[side], before=host.enter)


def behind(host: Host, proxy: Proxy) -> Host:
    """perftest still meets its peer over TCP. All of its RDMA goes through the proxy."""
    return replace(host, enter=(*host.enter, "env", f"ANYRDMA_PROXY={proxy.socket}"))


def proxied(side: int) -> Network:
    @contextmanager
    def hosts(rig: Rig) -> Iterator[tuple[Host, Host]]:
        with direct_hosts(rig) as pair:
            with start_proxy(rig, pair[side], side) as proxy:
                server, client = (behind(host, proxy) if index == side else host
                                  for index, host in enumerate(pair))
                yield server, client

    return Network(f"proxy on side {side}", hosts)


@contextmanager
def direct_hosts(rig: Rig) -> Iterator[tuple[Host, Host]]:
    if not rig.private_network:
        raise Unavailable("this user may not make a network namespace")
    with two_hosts(MTU) as pair:
        yield pair


@contextmanager
def neighbours(rig: Rig) -> Iterator[tuple[Host, Host]]:
    with direct_hosts(rig) as (host, _):
        with start_proxy(rig, host, CLIENT) as proxy:
            yield behind(host, proxy), behind(host, proxy)


def idle(rig: Rig) -> Figures:
    """With one client, which waits for a connection."""
    with direct_hosts(rig), Proxy(rig.anyrdma) as proxy:
        with rig.start([*proxy.client(), rig.program("rping"), "-s"]) as client:
            client.wait_until(lambda: proxy.ports() > 0)
            before = proxy.report()["threads"]
            time.sleep(rig.seconds)
            used_us = sum(now["cpu_time_us"] - then["cpu_time_us"]
                          for then, now in zip(before, proxy.report()["threads"]))
    return {"percent": used_us / rig.seconds / 1e4}


def wire(program: str, size: int, network: Network) -> Run:
    return perftest(program, size, ["--net"], ["-x", "0"], network)


def direct(program: str, size: int) -> Run:
    return replace(wire(program, size, Network(f"MTU {MTU}", direct_hosts)), label="direct")


WRITE = direct("ib_write_bw", 64 * KIB)

ROWS = [
    Row("write_bw_out", "Write bandwidth, 64 KiB, from a client", BANDWIDTH,
        wire("ib_write_bw", 64 * KIB, proxied(CLIENT)), WRITE, at_least(0.7)),
    Row("write_bw_in", "Write bandwidth, 64 KiB, to a client", BANDWIDTH,
        wire("ib_write_bw", 64 * KIB, proxied(SERVER)), WRITE, at_least(0.7)),
    Row("write_bw_between", "Write bandwidth, 64 KiB, between two clients", BANDWIDTH,
        wire("ib_write_bw", 64 * KIB, Network("one proxy", neighbours)), WRITE, at_least(0.7)),
    Row("send_lat", "Send latency, 8 B, from a client", LATENCY,
        wire("ib_send_lat", 8, proxied(CLIENT)), direct("ib_send_lat", 8)),
    Row("idle", "CPU time of an idle proxy", Quantity("percent", "% of a core"),
        longer(Run("idle proxy", (), idle), 4), target=at_most(1)),
]
