"""The proxied path beside the direct one.

Each of the two hosts has one CPU. A proxy gets none of its own, and shares that of its client."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from model import BANDWIDTH, KIB, LATENCY, Figures, Quantity, Row, Run, Target, at_least, at_most
from rig import AdapterProxy, Host, Proxy, Rig, Unavailable, neighbouring_hosts, two_hosts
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


@contextmanager
def udp_carriers(rig: Rig) -> Iterator[tuple[Host, Host]]:
    with direct_hosts(rig) as (server, client):
        with start_proxy(rig, server, SERVER) as one, start_proxy(rig, client, CLIENT) as other:
            yield behind(server, one), behind(client, other)


@contextmanager
def adapter_carriers(rig: Rig) -> Iterator[tuple[Host, Host]]:
    """The adapter is anyrdma0 over shared memory. All its threads keep to their host's CPU."""
    def start(host: Host, side: int) -> Proxy:
        return AdapterProxy(rig.anyrdma, host, before=["taskset", "-c", rig.cpus[side]])

    if not rig.private_network:
        raise Unavailable("this user may not make a network namespace")
    with neighbouring_hosts(2) as (server, client):
        with start(server, SERVER) as one, start(client, CLIENT) as other:
            yield behind(server, one), behind(client, other)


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


def carried(name: str, label: str, program: str, size: int, quantity: Quantity,
            target: Target | None = None) -> list[Row]:
    """Between two proxies on an adapter, beside the UDP carrier and the adapter by itself."""
    run = wire(program, size, Network("two proxies on an adapter", adapter_carriers))
    udp = wire(program, size, Network("two proxies on UDP", udp_carriers))
    return [Row(f"adapter_{name}", f"{label}, two proxies on an adapter", quantity, run,
                replace(udp, label="two proxies on UDP"), target),
            Row(f"adapter_{name}_direct", f"{label}, two proxies on an adapter", quantity, run,
                replace(perftest(program, size), label="the adapter directly"))]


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
    *carried("write_bw", "Write bandwidth, 64 KiB", "ib_write_bw", 64 * KIB, BANDWIDTH, at_least(2)),
    *carried("send_lat", "Send latency, 8 B", "ib_send_lat", 8, LATENCY),
    Row("idle", "CPU time of an idle proxy", Quantity("percent", "% of a core"),
        longer(Run("idle proxy", (), idle), 4), target=at_most(1)),
]
