"""The programs of ibverbs-utils."""

import itertools
import sys
from pathlib import Path

import hosts
import stock


class Ibverbs(stock.TestCase):
    def pingpong(self, kind, *arguments, count=100):
        port = hosts.free_port()
        command = [f"ibv_{kind}_pingpong", "-p", port, "-n", count, *arguments]
        server, client = self.pair(command, [*command, "127.0.0.1"], port)
        for end in (server, client):
            self.assertNotIn("invalid data", end.output)
            self.assert_counted(end, received_messages=count)
        return client

    def every_way(self, kind):
        for choice in itertools.product(([], ["-g", 0]), ([], ["-e"]), ([], ["-c"])):
            self.pingpong(kind, *itertools.chain(*choice))

    def test_devices(self):
        output = self.finish(self.start(["ibv_devices"])).output
        self.assertRegex(output, r"anyrdma0\s+[0-9a-f]{16}")

    def test_devinfo(self):
        output = self.finish(self.start(["ibv_devinfo", "-v"])).output
        for pattern in (r"hca_id:\s+anyrdma0", r"state:\s+PORT_ACTIVE", r"link_layer:\s+Ethernet",
                        r"GID\[ *\d+\]:\s+::ffff:127.0.0.1, RoCE v2"):
            self.assertRegex(output, pattern)
        # An older ibv_devinfo has no names for the flags of FLUSH and atomic writes.
        self.assertNotRegex(output, "(?i)invalid|unknown(?! flags: (0xC0|0x1C000000000)\n)")

    def test_asyncwatch(self):
        watcher = self.start(["ibv_asyncwatch"])
        watcher.wait_until(lambda: "anyrdma0: async event FD" in watcher.output)
        self.use_interface()
        watcher.wait_until(lambda: "IBV_EVENT_GID_CHANGE" in watcher.output)

    def test_rc_pingpong(self):
        self.every_way("rc")

    def test_uc_pingpong(self):
        self.every_way("uc")

    def test_ud_pingpong(self):
        self.every_way("ud")

    def test_srq_pingpong(self):
        self.every_way("srq")

    def test_xsrq_pingpong(self):
        self.pingpong("xsrq", "-g", 0)
        self.pingpong("xsrq", "-g", 0, "-e")
        self.pingpong("xsrq")

    def test_xsrq_pingpong_after_another_user(self):
        """This test's /tmp stands for the machine's, and holds a file that cannot be opened."""
        self.need_private_network()
        leftover = Path("/tmp/xrc_domain")
        leftover.unlink(missing_ok=True)
        leftover.touch(mode=0)
        self.addCleanup(leftover.unlink)
        self.call(sys.executable, __file__, "test_xsrq_pingpong", env={"PRIVATE_NETWORK": ""})

    def test_rc_pingpong_features(self):
        for arguments in (["-o"], ["-O"], ["-o", "-P"], ["-j"], ["-N"]):
            self.pingpong("rc", "-c", *arguments)
        self.assertIn("Max receive completion clock cycles", self.pingpong("rc", "-t").output)


if __name__ == "__main__":
    stock.main()
