"""The kit on Linux Soft-RoCE, and `anyrdma perf` between that and the device."""

import json
import unittest

import guest
import harness
from harness import ANYRDMA, BUILD
from hosts import Process, enter_private_network, finish_pair, free_port


@unittest.skipUnless(enter_private_network(), "this user cannot make a network namespace")
class Interop(harness.TestCase):
    def setUp(self):
        if reason := guest.unavailable():
            self.skipTest(reason)

    def test_kit_on_soft_roce(self):
        with guest.soft_roce() as (_, rxe):
            for group in ("pool", "port", "scm", "fork", "channel", "flood", "faults", "group",
                          "isolation", "neighbours"):
                self.call(*rxe.enter, BUILD / "tests/kit-test", group, timeout=220)

    def test_perf_with_soft_roce(self):
        with guest.soft_roce() as (host, rxe):
            commands = {host: [ANYRDMA, "run", "--net", "--", ANYRDMA, "perf"],
                        rxe: [*rxe.enter, BUILD / "libexec/anyrdma/anyrdma-perf"]}
            for test in ("send-lat -c ud", "send-bw -s 8,5000", "write-lat -s 8,3000",
                         "write-bw -q 2", "read-bw -s 5000", "atomic-lat", "channel-bw -s 0,200,9K"):
                for serving, calling in ((host, rxe), (rxe, host)):
                    port = free_port()
                    words = [*test.split(), "-n", 20, "--verify", "--json", "-p", port]
                    with Process([*commands[serving], *words, "--listen"]) as server:
                        server.wait_until(lambda: f":{port}" in Process(
                            [*serving.enter, "ss", "-ltn"]).finish())
                        client = Process([*commands[calling], *words, serving.address])
                        reports = [json.loads(output.splitlines()[-1])
                                   for output in finish_pair(server, client)]
                    self.assertEqual({report["device"] for report in reports}, {"anyrdma0", "rxe0"})
                    self.assertEqual({result["messages"] for result in reports[0]["results"]}, {20})


if __name__ == "__main__":
    harness.main()
