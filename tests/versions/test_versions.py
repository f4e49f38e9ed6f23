"""Processes of two releases either work together, or each says why not."""

import json
import re
import socket
import struct
from contextlib import ExitStack
from pathlib import Path

import harness
import hosts
from harness import ANYRDMA, BUILD
from proxies import Proxy

THIS = BUILD / "lib/libanyrdma-preload.so"
LATER = BUILD / "tests/liblater_preload.so"
COMPLAINT = {THIS: r"protocol 99, and this one has \d: use one release for both",
             LATER: r"protocol \d, and this one has 99: use one release for both"}
PORT = 18515
CONTROL_HEADER = struct.pack("II", 99, 4)  # any version, and AR_BUS_CONTROL


class Versions(harness.TestCase):
    def setUp(self):
        if not PRIVATE_NETWORK:
            self.skipTest("this user may not make a network namespace")
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)

    def start(self, library, program, *arguments, **variables):
        self.need(program)
        env = harness.environment(LD_PRELOAD=library, ANYRDMA_LOG="info", **variables)
        return self.stack.enter_context(hosts.Process([program, *arguments], env))

    def pingpong(self, library, *server, port=PORT, **variables):
        process = self.start(library, "ibv_rc_pingpong", "-d", "anyrdma0", "-g", 0, "-e", "-n", 10,
                             "-p", port, *server, **variables)
        if not server:
            process.wait_until(lambda: process.listens(port))
        return process

    def rping(self, library, role):
        process = self.start(library, "rping", role, "-a", "127.0.0.1", "-V", "-C", 3)
        if role == "-s":
            process.wait_until(lambda: "rdma_cm: listening" in process.output)
        return process

    def expect_complaint(self, process, library, about):
        process.wait_until(lambda: re.search(f"{about}.* {COMPLAINT[library]}", process.output))

    def expect_failure(self, process):
        process.wait_until(lambda: process.status is not None)
        self.assertGreater(process.status, 0, process.output)

    def test_the_later_release_works_with_itself(self):
        hosts.finish_pair(self.pingpong(LATER), self.pingpong(LATER, "127.0.0.1"))
        hosts.finish_pair(self.rping(LATER, "-s"), self.rping(LATER, "-c"))

    def test_the_local_link_refuses(self):
        server, client = self.pingpong(THIS), self.pingpong(LATER, "127.0.0.1")
        self.expect_complaint(server, THIS, f"process {client.pid} ")
        self.expect_complaint(client, LATER, f"process {server.pid} ")
        client.wait_until(lambda: "retry counter exceeded" in client.output)
        self.expect_failure(client)

    def test_rdma_cm_refuses_and_the_server_goes_on(self):
        server, client = self.rping(THIS, "-s"), self.rping(LATER, "-c")
        self.expect_failure(client)
        self.expect_complaint(client, LATER, "rdma_cm: ")
        self.expect_complaint(server, THIS, "rdma_cm: ")
        hosts.finish_pair(server, self.rping(THIS, "-c"))

    def test_a_newcomer_to_the_udp_port_is_told(self):
        first = self.pingpong(THIS, ANYRDMA_LINK="wire")
        second = self.pingpong(LATER, port=PORT + 1, ANYRDMA_LINK="wire")
        self.expect_complaint(second, LATER, f"process {first.pid}, which shares UDP port 4791")

    def test_two_hosts_work_together(self):
        near, far = self.stack.enter_context(hosts.two_hosts())
        server = self.pingpong(THIS, ANYRDMA_NET=near.interface)
        client = self.start("", *far.enter, "env", f"LD_PRELOAD={LATER}", "ibv_rc_pingpong", "-g", 0,
                            "-e", "-n", 10, near.address, ANYRDMA_NET=far.interface)
        hosts.finish_pair(server, client)

    def test_the_proxy_refuses_and_goes_on(self):
        proxy = self.stack.enter_context(Proxy(ANYRDMA))
        client = self.start(LATER, "ibv_devinfo", ANYRDMA_PROXY=proxy.socket)
        self.expect_failure(client)
        self.expect_complaint(client, LATER, "the proxy ")
        self.expect_complaint(proxy, THIS, f"refused process {client.pid}: ")
        self.start(THIS, "ibv_devinfo", ANYRDMA_PROXY=proxy.socket).finish()

    def test_stat_and_inject_work(self):
        process = self.pingpong(LATER)

        def state():
            report = json.loads(self.call(ANYRDMA, "stat", "--json", process.pid).stdout)
            return report["processes"][0]["qps"][0]["state"]

        self.assertEqual(state(), "INIT")
        self.call(ANYRDMA, "inject", process.pid, "qp_fatal")
        process.wait_until(lambda: state() == "ERR")

    def test_a_later_command_is_told_what_is_unknown(self):
        self.pingpong(THIS)
        name = re.search(r"@(anyrdma/block/\d+)", Path("/proc/net/unix").read_text())
        for request, answer in ((b"rewind", b"its release of anyrdma does not know"),
                                (b"inject meteor", b"meteor")):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
                control.connect(f"\0{name[1]}")
                control.send(CONTROL_HEADER + request)
                self.assertIn(answer, control.recv(4096))


PRIVATE_NETWORK = hosts.enter_private_network()
harness.main()
