"""Programs with no network against Linux Soft-RoCE, through the proxy, as client and as server."""

from functools import partial

import guest
import proxied
from hosts import Process, finish_pair, free_port
from proxied import PATIENCE, perftest, rping


class Interop(proxied.TestCase):
    def test_soft_roce(self):
        self.need_private_network()
        if reason := guest.unavailable():
            self.skipTest(reason)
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
