"""Programs with no network and Linux Soft-RoCE: as their peer, and as their proxy's adapter."""

import json
from functools import partial

import guest
import proxied
from harness import ANYRDMA
from hosts import RPING_GUARD, Process, finish_pair, free_port
from proxied import PATIENCE, perftest, rping

SOCKET = "/run/proxy.sock"
SANDBOX = ["unshare", "--net", "--mount", "sh", "-ec",
           "mount -t tmpfs none /dev/infiniband; test ! -e /dev/infiniband/uverbs0; exec \"$@\"", "sh",
           "env", f"LD_PRELOAD={RPING_GUARD}", ANYRDMA, "run", "--proxy", SOCKET, "--"]


def report(host):
    return json.loads(Process([*host.enter, ANYRDMA, "proxy", "--socket", SOCKET, "--status",
                               "--json"]).finish())


class Interop(proxied.TestCase):
    def setUp(self):
        super().setUp()
        self.need_private_network()
        if reason := guest.unavailable():
            self.skipTest(reason)

    def between(self, serving, calling, command):
        port = free_port()
        with Process([*serving.enter, *SANDBOX, *command(port, serving.address, True)]) as server:
            server.wait_until(lambda: any(client["ports"] for client in report(serving)["clients"]),
                              PATIENCE)
            client = Process([*calling.enter, *SANDBOX, *command(port, serving.address, False)])
            return finish_pair(server, client, PATIENCE)[1]

    def test_two_proxies_on_soft_roce(self):
        guests = self.stack.enter_context(guest.two_guests())
        for host in guests:
            host.call("mount", "-t", "tmpfs", "none", "/run")
            host.call(ANYRDMA, "proxy", "--socket", SOCKET, "--device", "rxe0", "--background")
        for ends in (guests, guests[::-1]):
            self.assertNotIn("mismatch", self.between(*ends, rping))
        for program in ("ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw", "ib_send_lat"):
            said = self.between(*guests, partial(perftest, program))
            self.assertRegex(said, r"Device +: anyrdma0")
            self.assertRegex(said, r"(?m)^ *(65536|8|2) +50 ")
        for host, other in (guests, guests[::-1]):
            adapter = report(host)["adapter"]
            self.assertEqual((adapter["name"], adapter["thread_domain"]), ("rxe0", "no"))
            self.assertEqual([peer["address"] for peer in adapter["hosts"]], [other.address])
            self.assertGreater(adapter["counters"]["sent_bytes"], 50 * 65536)
            host.call(ANYRDMA, "proxy", "--socket", SOCKET, "--stop")

    def test_soft_roce(self):
        host, far = self.stack.enter_context(guest.soft_roce())
        far.call("/bin/busybox", "ping", "-c", 1, host.address)
        proxy = self.proxy()
        # With -R, each side offers its own device's most reads at once, and Soft-RoCE's is higher.
        commands = [rping, partial(perftest, "ib_send_bw"), partial(perftest, "ib_write_bw"),
                    lambda *end: [*perftest("ib_read_bw", *end), "-o", 16]]
        for command in commands:
            port = free_port()
            server = self.serve(proxy.client(), *command(port, host.address, True))
            finish_pair(server, Process([*far.enter, *command(port, host.address, False)]), PATIENCE)

            server = self.stack.enter_context(Process([*far.enter, *command(port, far.address, True)]))
            server.wait_until(lambda port=port: f":{port}" in Process(
                [*far.enter, "rdma", "resource", "show", "cm_id"]).finish(), PATIENCE)
            finish_pair(server, self.start(proxy.client(), *command(port, far.address, False)),
                        PATIENCE)
        wire = proxy.report()["wire"]
        self.assertGreater(min(wire["sent_bytes"], wire["received_bytes"]), 3 * 50 * 65536)
        self.assertEqual(wire["icrc_errors"] + wire["malformed_packets"], 0)


proxied.main()
