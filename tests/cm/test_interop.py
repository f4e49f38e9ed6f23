"""librdmacm's programs between the device and Linux's rdma_cm on Soft-RoCE, in both directions."""

from contextlib import ExitStack

import guest
import harness
from harness import ANYRDMA
from hosts import Process, enter_private_network, finish_pair

PATIENCE = 120


class Interop(harness.TestCase):
    def setUp(self):
        if reason := guest.unavailable() if PRIVATE else "this user cannot make network namespaces":
            self.skipTest(reason)
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)
        self.host, self.guest = self.stack.enter_context(guest.soft_roce())
        self.ipv6 = {self.host: guest.HOST_IPV6, self.guest: guest.GUEST_IPV6}
        for address in (self.host.address, guest.HOST_IPV6):
            self.guest.call("/bin/busybox", "ping", "-c", 1, address)

    def start(self, host, command):
        device = [ANYRDMA, "run", "--log", "info", "--net", "--"] if host == self.host else []
        words = [*host.enter, *device, *command.split()]
        return self.stack.enter_context(Process(words, env=harness.environment()))

    def serve(self, host, command):
        def listens():
            if host == self.host:
                return "rdma_cm: listening" in server.output
            return "LISTEN" in self.start(host, "rdma resource show cm_id").finish()

        server = self.start(host, command)
        server.wait_until(listens, PATIENCE)
        return server

    def refused(self, host, command):
        client = self.start(host, command)
        client.wait_until(lambda: client.status is not None, PATIENCE)
        return client.output

    def test_with_linux(self):
        for here, there in ((self.guest, self.host), (self.host, self.guest)):
            for server, client in (
                ("ucmatose -c 3", f"ucmatose -c 3 -s {here.address}"),
                ("ucmatose -P ib", f"ucmatose -P ib -s {here.address}"),
                ("udaddy -c 2", f"udaddy -c 2 -s {here.address}"),
                ("rdma_server", f"rdma_client -s {here.address}"),
                ("rstream -T v -S 5000 -C 20", f"rstream -T v -S 5000 -C 20 -s {here.address}"),
                ("rping -s -V -C 3 -a ::", f"rping -c -V -C 3 -a {self.ipv6[here]}"),
            ):
                with self.subTest(client):
                    finish_pair(self.serve(here, server), self.start(there, client), PATIENCE)
            with self.serve(here, "rping -s -p 7000"):
                self.assertIn("RDMA_CM_EVENT_REJECTED, error 8",
                              self.refused(there, f"rping -c -p 7001 -a {here.address}"))
                self.assertIn("RDMA_CM_EVENT_UNREACHABLE, error: 1",
                              self.refused(there, f"udaddy -s {here.address}"))


PRIVATE = enter_private_network()
harness.main()
