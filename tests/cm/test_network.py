"""rdma_cm between hosts, each a network namespace, and what it says when a connection fails."""

import os
import re
import socket
import struct
import sys
import zlib
from contextlib import ExitStack
from pathlib import Path

import harness
from harness import ANYRDMA, BUILD
from hosts import Process, enter_private_network, finish_pair, two_hosts

PORT = 7471
CONNECT = ("from pyverbs.cmid import *; from pyverbs.qp import *;"
           f"info = AddrInfo(dst='{{}}', dst_service='{PORT}', port_space=0x106);"
           "id = CMID(creator=info, qp_init_attr=QPInitAttr(cap=QPCap(1, 1, 1, 1))); id.connect()")
REQ, MRA, REJ, REP, RTU, DREQ, DREP = range(0x10, 0x17)


class Stranger:
    """A host's QP 1, played by hand."""

    def __init__(self, address, server):
        self.address, self.server = socket.inet_aton(address), socket.inet_aton(server)
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.IPPROTO_IP, 10, 2)  # IP_PMTUDISC_DO, so that the IP id is 0
        self.socket.bind((address, 4791))
        self.socket.settimeout(30)

    def send(self, kind, body):
        mad = struct.pack("!4B12xH6x", 1, 7, 2, 3, kind) + body.ljust(232, b"\0")
        packet = bytes.fromhex("6400ffff 00000001 00000000 80010000 00000001") + mad
        masked = (b"\xff" * 8 + bytes.fromhex("45ff 0134 0000 4000 ff11 ffff") + self.address +
                  self.server + bytes.fromhex("12b7 12b7 0120 ffff") + packet[:4] + b"\xff" + packet[5:])
        self.socket.sendto(packet + struct.pack("<I", zlib.crc32(masked)),
                           (socket.inet_ntoa(self.server), 4791))

    def request(self, own_id, qpn, claims=None):
        header = struct.pack("!BBH12x4s12x4s", 0, 0x40, 1234, claims or self.address, self.server)
        fields = struct.pack("!I4xQ16xII", own_id, 0x1060000 + PORT, qpn << 8 | 1, 1)
        rest = bytes.fromhex("000000a0 000001a7 ffff37f0").ljust(100, b"\0")
        self.send(REQ, fields + rest + header)

    def expect(self, kind, own_id):
        """The body of the next such message, passing over repeats of others."""
        while True:
            mad = self.socket.recv(2048)[20:]
            if mad[16:18] == struct.pack("!H", kind) and mad[28:32] == struct.pack("!I", own_id):
                return mad[24:]

    def connect(self, own_id, qpn):
        """Returns both ids as a message of ours starts with them, and the server's QP number."""
        self.request(own_id, qpn)
        reply = self.expect(REP, own_id)
        ids = reply[4:8] + reply[:4]
        self.send(RTU, ids)
        return ids, reply[12:15]


class Network(harness.TestCase):
    def setUp(self):
        if not PRIVATE:
            self.skipTest("this user cannot make network namespaces")
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        self.near, self.far = self.stack.enter_context(two_hosts())

    def start(self, host, *command, options=("--net",)):
        words = [*host.enter, ANYRDMA, "run", "--log", "debug", *options, "--", *command]
        return self.stack.enter_context(Process(words, env=harness.environment()))

    def server(self, *arguments, port=PORT, address="0.0.0.0", host=None, **options):
        server = self.start(host or self.far, "rping", "-s", "-a", address,
                            "-p", port, *arguments, **options)
        server.wait_until(lambda: "rdma_cm: listening" in server.output)
        return server

    def client(self, *arguments, port=PORT, address=None, **options):
        return self.start(self.near, "rping", "-c", "-V", "-a", address or self.far.address,
                          "-p", port, *arguments, **options)

    def python(self, program, **options):
        if self.call(sys.executable, "-c", "import pyverbs", status=None).returncode:
            self.skipTest("pyverbs is missing")
        return self.start(self.near, sys.executable, "-c", program, **options)

    def failure(self, client):
        """The one line in which a client that fails explains why."""
        client.wait_until(lambda: client.status is not None)
        self.assertNotEqual(client.status, 0, client.output)
        lines = [line for line in re.findall(r"rdma_cm: (.*)", client.output)
                 if not re.match("sent|received|forwarded", line)]
        self.assertEqual(len(lines), 1, client.output)
        return lines[0]

    def test_every_case_on_the_wire(self):
        self.near.call("ip", "address", "add", "fd77::1/64", "dev", self.near.interface, "nodad")
        self.call(ANYRDMA, "run", "--link", "wire", "--", BUILD / "tests/cm-test", "^many", "^soak",
                  env={"VERBS_TEST_WAY": "wire", "VERBS_TEST_ADDRESS": self.near.address,
                       "VERBS_TEST_ADDRESS6": "fd77::1"})

    def test_every_case_on_one_host(self):
        self.near.call("ip", "address", "add", "fd77::1/64", "dev", self.near.interface, "nodad")
        self.with_device(BUILD / "tests/cm-test", "binding", "failing", "datagrams",
                         env={"VERBS_TEST_ADDRESS6": "fd77::1"})

    def test_the_hosts_range_of_ephemeral_ports(self):
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("40000 40004")
        result = self.with_device(BUILD / "tests/cm-test", "binding/an_ephemeral_port_serves*",
                                  env={"VERBS_TEST_EPHEMERAL_PORTS": 5})
        self.assertIn("1 passed", result.stdout)

    def test_the_mtu_is_the_routes(self):
        for host in (self.near, self.far):
            host.call("ip", "link", "set", host.interface, "mtu", 9000)
        self.far.call("ip", "link", "add", "small", "up", "type", "veth", "peer", "unused")
        self.far.call("ip", "address", "add", "10.77.5.1/24", "dev", "small")
        finish_pair(self.server("-C", 3, "-S", 9000), self.client("-C", 3, "-S", 9000))
        self.near.call("ip", "route", "add", self.far.address, "dev", self.near.interface,
                       "mtu", 1200)
        finish_pair(self.server("-C", 3, "-S", 9000), self.client("-C", 3, "-S", 9000))

    def test_packets_leave_by_the_interface_of_their_gid(self):
        self.near.call("ip", "link", "add", "astray", "up", "type", "veth", "peer", "unused")
        self.near.call("ip", "link", "set", "unused", "up")
        self.near.call("ip", "route", "add", self.far.address, "dev", "astray")
        for name in ("all", self.near.interface):
            Path(f"/proc/sys/net/ipv4/conf/{name}/rp_filter").write_text("0")
        finish_pair(self.server("-C", 3), self.client("-C", 3, "-I", self.near.address))

    def test_the_route_depends_on_the_source(self):
        self.far.call("ip", "address", "add", "10.77.6.1/32", "dev", "lo")
        self.near.call("ip", "route", "add", "default", "via", self.far.address, "table", 7)
        self.near.call("ip", "rule", "add", "from", self.near.address, "table", 7)
        finish_pair(self.server("-C", 3),
                    self.client("-C", 3, "-I", self.near.address, address="10.77.6.1"))

    def test_a_host_with_more_addresses_than_gids(self):
        lines = [f"address add 10.78.{n // 200}.{n % 200 + 1}/32 dev {self.near.interface}\n"
                 for n in range(300)]
        self.call("ip", "-batch", "-", input="".join(lines))
        for address in ("127.0.0.1", "10.78.1.1"):
            finish_pair(self.server("-C", 3, host=self.near, options=()),
                        self.client("-C", 3, address=address, options=()))

    def test_a_request_outlasts_a_port_that_is_down(self):
        server = self.server("-C", 3, host=self.near, options=())
        self.call(ANYRDMA, "inject", server.pid, "port_down:time=2s")
        _, said = finish_pair(server, self.client("-C", 3, address="127.0.0.1", options=()))
        self.assertIn("received REP", said)

    def test_ipv6(self):
        for host, address in ((self.near, "fd77::1/64"), (self.far, "fd77::2/64")):
            host.call("ip", "address", "add", address, "dev", host.interface, "nodad")
        finish_pair(self.server("-C", 3, address="::"), self.client("-C", 3, address="fd77::2"))

    def test_link_local_ipv6(self):
        for host, address in ((self.near, "fe80::1/64"), (self.far, "fe80::2/64")):
            host.call("ip", "address", "add", address, "dev", host.interface, "nodad")
        finish_pair(self.server("-C", 3, address="::"),
                    self.client("-C", 3, address=f"fe80::2%{self.near.interface}"))

    def share_a_host(self):
        ports = range(PORT, PORT + 8)
        servers = [self.server("-C", 3, port=port) for port in ports]
        clients = [self.client("-C", 3, port=port) for port in reversed(ports)]
        for process in clients + servers:
            process.finish()
        return "".join(server.output for server in servers)

    def test_processes_share_a_host(self):
        self.assertGreaterEqual(self.share_a_host().count("sent REP"), 8)

    def test_requests_that_cannot_be_steered_are_forwarded(self):
        self.far.call("ip", "link", "set", "lo", "down")
        self.assertIn("forwarded REQ", self.share_a_host())

    def test_lost_messages_are_repeated(self):
        self.need("nft")
        # Bits 104 to 127 of the UDP datagram are the destination QP. Every other MAD is lost.
        for host in (self.near, self.far):
            host.call("nft", "add table ip t; add chain ip t c { type filter hook input priority 0; };"
                      "add rule ip t c udp dport 4791 @th,104,24 1 numgen inc mod 2 == 0 drop")
        self.server("-P")
        said = self.client("-C", 3).finish()
        self.assertGreater(said.count("sent REQ"), 1, said)

    def test_a_process_that_exits_disconnects(self):
        server = self.server("-C", 1000000)
        leave = "; import ctypes; ctypes.CDLL(None).exit(0)"
        self.python(CONNECT.format(self.far.address) + leave).finish()
        server.wait_until(lambda: "DISCONNECT EVENT" in server.output)

    def test_a_process_that_exits_repeats_a_lost_disconnection(self):
        self.need("nft")
        # Bits 352 to 367 are the MAD's attribute, and 0x15 is a DREQ. The first three are lost.
        self.far.call("nft", "add table ip t; add chain ip t c { type filter hook input priority 0; };"
                      "add rule ip t c udp dport 4791 @th,104,24 1 @th,352,16 0x15 "
                      "numgen inc mod 1000 < 3 drop")
        server = self.server("-C", 3)
        self.assertGreater(self.client("-C", 3).finish().count("sent DREQ"), 3)
        self.assertIn("received DREQ", server.finish())

    def test_nobody_listens(self):
        self.server(port=PORT + 1)
        self.assertEqual(self.failure(self.client()),
                         f"the connection to {self.far.address}:{PORT} failed: "
                         "nobody listens there (status 8)")

    def test_a_loopback_listener_stays_private(self):
        self.server(address="127.0.0.1")
        self.assertIn("nobody listens", self.failure(self.client()))

    def test_nothing_runs_on_the_host(self):
        self.assertIn("no process on that host runs with --net", self.failure(self.client()))

    def test_the_host_is_absent(self):
        self.assertIn("No route to host (status -113)",
                      self.failure(self.client(address="10.77.1.9")))

    def test_the_listener_is_another_users(self):
        if os.geteuid() != 0 or "4294967295" not in Path("/proc/self/uid_map").read_text():
            self.skipTest("only root can become another user")
        self.server(host=self.near, options=())
        # The library is loaded before the user changes, so it may be in a private folder.
        program = ("import os, pyverbs.cmid; os.setuid(65534);"
                   + CONNECT.format(self.near.address))
        self.assertIn("belongs to another user", self.failure(self.python(program, options=())))

    def stranger(self, address):
        stranger = Stranger(address, self.far.address)
        self.addCleanup(stranger.socket.close)
        return stranger

    def test_duplicates_and_strays_are_answered(self):
        server = self.server("-P")
        stranger = self.stranger(self.near.address)
        stranger.request(1, qpn=50)
        reply = stranger.expect(REP, 1)
        stranger.request(1, qpn=50)
        server.wait_until(lambda: server.output.count("received REQ") == 2)
        self.assertEqual(stranger.expect(REP, 1)[:-4], reply[:-4])
        self.assertEqual(len(set(re.findall(r"sent REP (\w+)", server.output))), 1)
        stranger.send(DREQ, struct.pack("!II", 2, 0x12345678))
        stranger.expect(DREP, 2)
        stranger.send(REP, struct.pack("!II", 3, 0x12345678))
        self.assertEqual(stranger.expect(REJ, 3)[10:12], struct.pack("!H", 6))

    def test_a_late_repeat_is_no_new_request(self):
        server = self.server("-P")
        stranger = self.stranger(self.near.address)
        ids, qpn = stranger.connect(1, qpn=50)
        stranger.send(DREQ, ids + qpn)
        stranger.expect(DREP, 1)

        def has_forgotten():
            stranger.send(REP, ids)
            return "sent REJ" in server.output

        server.wait_until(has_forgotten)
        stranger.request(1, qpn=50)
        stranger.connect(2, qpn=51)
        self.assertEqual(len(set(re.findall(r"sent REP (\w+)", server.output))), 2)

    def test_a_host_cannot_speak_for_another(self):
        self.near.call("ip", "address", "add", "10.77.1.3/24", "dev", self.near.interface)
        server = self.server("-P")
        honest, liar = self.stranger(self.near.address), self.stranger("10.77.1.3")
        ids, qpn = honest.connect(1, qpn=50)
        liar.request(2, qpn=51, claims=honest.address)
        self.assertEqual(liar.expect(REJ, 2)[10:12], struct.pack("!H", 12))
        liar.send(DREQ, ids + qpn)
        liar.expect(DREP, 1)
        # The connection still stands, so a second one from its QP shows it to be stale.
        self.assertNotIn("DISCONNECT EVENT", server.output)
        honest.request(3, qpn=50)
        self.assertEqual(honest.expect(REJ, 3)[10:12], struct.pack("!H", 10))
        self.assertEqual(honest.expect(DREQ, 1)[8:11], (50).to_bytes(3, "big"))

    def test_net_is_missing(self):
        self.assertIn("--net is missing", self.failure(self.client(options=())))

    def test_there_is_no_route(self):
        self.assertIn("Network is unreachable", self.failure(self.client(address="10.78.0.1")))

    def test_the_servers_mtu_is_smaller(self):
        self.near.call("ip", "link", "set", self.near.interface, "mtu", 9000)
        server = self.server()
        self.assertIn("MTU is smaller than ours (status 26)", self.failure(self.client()))
        self.assertIn("its MTU is 4096, and the way back has 1024", server.output)


PRIVATE = enter_private_network()
harness.main()
