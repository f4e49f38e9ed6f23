"""RoCEv2 between two network namespaces, beside plain sockets and UCX over TCP."""

from collections.abc import Iterator
from contextlib import contextmanager

from model import BANDWIDTH, KIB, LATENCY, Figures, Row, Run, at_least, at_most
from rig import Host, Rig, Unavailable, free_port, last_json, two_hosts
from tools import Network, perftest, ucx

TITLE = "Two hosts, joined by a veth pair"
ORDER = 50

# The rule sees a batch of packets as one, so it drops one batch in a hundred.
LOSE = ("add table inet bench; add chain inet bench in { type filter hook input priority 0; };"
        "add rule inet bench in udp dport 4791 numgen random mod 100 == 0 drop")


def veth(mtu: int, lossy: bool = False) -> Network:
    @contextmanager
    def hosts(rig: Rig) -> Iterator[tuple[Host, Host]]:
        if not rig.private_network:
            raise Unavailable("this user may not make a network namespace")
        nft = rig.program("nft") if lossy else None
        with two_hosts(mtu) as pair:
            for host in pair if nft else ():
                host.call(nft, LOSE)
            try:
                yield pair
            finally:
                if nft:
                    pair[0].call(nft, "delete table inet bench")

    return Network(f"MTU {mtu}{', 1% loss' if lossy else ''}", hosts)


def sockets(label: str, protocol: str, network: Network) -> Run:
    def call(rig: Rig) -> Figures:
        port = free_port()
        with network.hosts(rig) as hosts:
            server, client = ([rig.program("bench_sockets"), rig.seconds, f"{protocol}-{role}",
                               hosts[0].address, port] for role in ("server", "client"))
            return last_json(rig.pair(server, client, port, hosts)[1])

    return Run(label, (network.name,), call)


def wire(program: str, size: int, network: Network) -> Run:
    return perftest(program, size, ["--net"], ["-x", "0"], network)


JUMBO, USUAL = veth(9000), veth(1500)
SEND = wire("ib_send_lat", 8, JUMBO)
WRITE = wire("ib_write_bw", 64 * KIB, JUMBO)
USUAL_WRITE = wire("ib_write_bw", 64 * KIB, USUAL)
TCP = sockets("one TCP stream", "tcp", JUMBO)
BURSTS = sockets("UDP with segmentation offload", "burst", JUMBO)

ROWS = [
    Row("send_lat", "Send latency, 8 B", LATENCY, SEND,
        sockets("busy-polled UDP", "udp", JUMBO), at_most(1.4),
        limit=sockets("RoCE's system calls alone", "roce", JUMBO)),
    Row("send_lat_ucx", "Send latency, 8 B", LATENCY, SEND, ucx("tag_lat", 8, "tcp", JUMBO)),
    Row("write_bw", "Write bandwidth, 64 KiB, MTU 9000", BANDWIDTH, WRITE, TCP, at_least(1.0),
        limit=BURSTS),
    Row("write_bw_ucx", "Write bandwidth, 64 KiB, MTU 9000", BANDWIDTH, WRITE,
        ucx("tag_bw", 64 * KIB, "tcp", JUMBO)),
    Row("read_bw", "Read bandwidth, 64 KiB, MTU 9000", BANDWIDTH,
        wire("ib_read_bw", 64 * KIB, JUMBO), TCP, at_least(1.0), limit=BURSTS),
    Row("write_bw_1500", "Write bandwidth, 64 KiB, MTU 1500", BANDWIDTH, USUAL_WRITE,
        sockets("one TCP stream", "tcp", USUAL)),
    Row("write_bw_loss", "Write bandwidth, 64 KiB, MTU 9000, 1% loss", BANDWIDTH,
        wire("ib_write_bw", 64 * KIB, veth(9000, lossy=True)),
        Run("the same without loss", WRITE.key, WRITE.call), at_least(0.5)),
]
