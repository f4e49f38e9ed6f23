"""rdma_cm between hosts, each a network namespace, and what it says when a connection fails."""

import re
import shutil
import sys
from contextlib import ExitStack

import harness
from harness import ANYRDMA, BUILD
from hosts import Process, enter_private_network, finish_pair, two_hosts

PORT = 7471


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
        self.call(ANYRDMA, "run", "--link", "wire", "--", BUILD / "tests/cm-test", "^many",
                  env={"VERBS_TEST_WAY": "wire", "VERBS_TEST_ADDRESS": self.near.address,
                       "VERBS_TEST_ADDRESS6": "fd77::1"})

    def test_ipv6(self):
        for host, address in ((self.near, "fd77::1/64"), (self.far, "fd77::2/64")):
            host.call("ip", "address", "add", address, "dev", host.interface, "nodad")
        finish_pair(self.server("-C", 3, address="::"), self.client("-C", 3, address="fd77::2"))

    def test_processes_share_a_host(self):
        ports = range(PORT, PORT + 8)
        servers = [self.server("-C", 3, port=port) for port in ports]
        clients = [self.client("-C", 3, port=port) for port in reversed(ports)]
        for process in clients + servers:
            process.finish()
        self.assertIn("forwarded REQ", "".join(server.output for server in servers))

    def test_lost_messages_are_repeated(self):
        if not shutil.which("nft"):
            self.skipTest("nft is missing")
        # Bits 104 to 127 of the UDP datagram are the destination QP. Every other MAD is lost.
        for host in (self.near, self.far):
            host.call("nft", "add table ip t; add chain ip t c { type filter hook input priority 0; };"
                      "add rule ip t c udp dport 4791 @th,104,24 1 numgen inc mod 2 == 0 drop")
        self.server("-P")
        said = self.client("-C", 3).finish()
        self.assertGreater(said.count("sent REQ"), 1, said)

    def test_a_process_that_exits_disconnects(self):
        server = self.server("-C", 1000000)
        program = ("from pyverbs.cmid import *; from pyverbs.qp import *; import ctypes;"
                   f"info = AddrInfo(dst='{self.far.address}', dst_service='{PORT}', port_space=262);"
                   "id = CMID(creator=info, qp_init_attr=QPInitAttr(cap=QPCap(1, 1, 1, 1)));"
                   "id.connect(); ctypes.CDLL(None).exit(0)")
        if self.call(sys.executable, "-c", "import pyverbs", status=None).returncode:
            self.skipTest("pyverbs is missing")
        self.start(self.near, sys.executable, "-c", program).finish()
        server.wait_until(lambda: "DISCONNECT EVENT" in server.output)

    def test_nobody_listens(self):
        self.server(port=PORT + 1)
        self.assertEqual(self.failure(self.client()),
                         f"the connection to {self.far.address}:{PORT} failed: "
                         "nobody listens there (status 8)")

    def test_a_loopback_listener_stays_private(self):
        self.server(address="127.0.0.1")
        self.assertIn("nobody listens", self.failure(self.client()))

    def test_net_is_missing(self):
        self.assertIn("--net is missing", self.failure(self.client(options=())))

    def test_there_is_no_route(self):
        self.assertIn("Network is unreachable", self.failure(self.client(address="10.78.0.1")))

    def test_the_servers_mtu_is_smaller(self):
        self.near.call("ip", "link", "set", self.near.interface, "mtu", 9000)
        server = self.server()
        self.assertIn("MTU is smaller than ours (status 26)", self.failure(self.client()))
        self.assertIn("its MTU is 4096, and this port's is 1024", server.output)


PRIVATE = enter_private_network()
harness.main()
