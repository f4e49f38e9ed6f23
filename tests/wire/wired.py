"""What the tests that put packets on a private network share."""

import sys
import re
import tempfile
from pathlib import Path

import harness
import hosts

sys.path.append(str(harness.SOURCE / "tests/apps"))

import stock

main = stock.main
PATIENCE = stock.PATIENCE


class TestCase(stock.TestCase):
    options = ("--net",)

    def setUp(self):
        self.need_private_network()
        super().setUp()

    def enter(self, context):
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()

    def connect_hosts(self, mtu=1500):
        self.server_host, self.client_host = self.enter(hosts.two_hosts(mtu))
        return self.server_host, self.client_host

    def filter_input(self, host, rule):
        """Applies an nftables rule to the RoCE packets that arrive at a host."""
        self.need("nft")
        script = ("add table inet test; add chain inet test in { type filter hook input priority 0; };"
                  f"add rule inet test in udp dport 4791 {rule}")
        result = self.call(*host.enter, "nft", script, status=None)
        if result.returncode:
            self.skipTest(f"nftables does not work here: {result.stderr.splitlines()[0]}")
        self.addCleanup(host.call, "nft", "add table inet test; delete table inet test")


class Stream:
    """A run of stream.c from the client's host to the server's."""

    def __init__(self, test, mebibytes=0):
        program = test.home / "bin/wire_stream"
        if not program.exists():
            test.install("bin/wire_stream")
        self.folder = Path(tempfile.mkdtemp(dir=test.home))
        self.folder.chmod(0o777)
        self.receiver = test.start([program, "receive", self.folder, mebibytes], test.server_host)
        self.sender = test.start([program, "send", self.folder, mebibytes], test.client_host)

    @property
    def receiving_qp(self):
        return int(re.search(r"QP (\d+)", self.receiver.output)[1])

    def await_progress(self):
        before = self.sender.output
        self.sender.wait_until(lambda: self.sender.output != before, PATIENCE)
        return self

    def finish(self):
        (self.folder / "stop").touch()
        hosts.finish_pair(self.receiver, self.sender, PATIENCE)
        return self.sender.counted + self.receiver.counted
