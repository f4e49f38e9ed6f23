"""The kit and `anyrdma perf` over RoCEv2, and what else needs a private network."""

import json
import unittest

import harness
from harness import ANYRDMA, BUILD
from hosts import Process, enter_private_network, finish_pair, free_port, two_hosts


@unittest.skipUnless(enter_private_network(), "this user cannot make a network namespace")
class Wire(harness.TestCase):
    def group(self, name):
        counters = self.folder() / "counters"
        self.call(ANYRDMA, "run", "--link", "wire", "--counters-file", counters, "--",
                  BUILD / "tests/kit-test", name, timeout=280)
        self.assert_only_wire(counters)

    def assert_only_wire(self, file):
        for line in file.read_text().splitlines():
            counters = json.loads(line)["counters"]
            self.assertGreater(counters["wire_requests"], 0)
            for way in ("mapped", "process_vm", "ring"):
                self.assertEqual(counters[f"{way}_requests"], 0)

    def pair(self, arguments, address, hosts=((), ()), options=()):
        port = free_port()
        command = [ANYRDMA, "run", *options, "--", ANYRDMA, "perf", *arguments.split(), "-n", 40,
                   "--verify", "--json", "-p", port]
        with Process([*hosts[0], *command, "--listen"], env=harness.environment()) as server:
            server.wait_until(lambda: server.listens(port))
            client = Process([*hosts[1], *command, address], env=harness.environment())
            report = json.loads(finish_pair(server, client)[1].splitlines()[-1])
        self.assertEqual({result["messages"] for result in report["results"]}, {40})

    def test_scm(self):
        self.group("scm")
        self.group("fork")

    def test_channel(self):
        self.group("channel")

    def test_group(self):
        for name in ("group", "isolation", "neighbours"):
            self.group(name)

    def test_flood(self):
        self.group("flood")

    def test_faults(self):
        self.group("faults")

    def test_listeners_on_interfaces(self):
        if "::1" not in self.call("ip", "address", "show", "lo").stdout:
            self.skipTest("this kernel has no IPv6")
        self.call("ip", "link", "add", "kit0", "type", "veth", "peer", "name", "kit1")
        self.addCleanup(self.call, "ip", "link", "delete", "kit0")
        for name, ipv4, ipv6 in (("kit0", "192.0.2.1/24", "2001:db8:1::1/64"),
                                 ("kit1", "198.51.100.1/24", "2001:db8:2::1/64")):
            self.call("ip", "link", "set", name, "up")
            self.call("ip", "address", "add", ipv4, "dev", name)
            for address in (ipv6, "fe80::1/64"):
                self.call("ip", "address", "add", address, "dev", name, "nodad")
        self.call(ANYRDMA, "run", "--", BUILD / "tests/kit-test", "interfaces")

    def test_perf_between_two_hosts(self):
        counters = self.folder() / "counters"
        with two_hosts() as (near, far):
            for test in ("send-lat -c ud", "send-bw -q 2", "write-lat", "write-bw", "read-bw",
                         "atomic-lat", "channel-bw -s 8,1M"):
                self.pair(test, near.address, (near.enter, far.enter),
                          ("--net", "--counters-file", counters))
        self.assert_only_wire(counters)

    def test_one_listener_serves_both_families(self):
        self.pair("send-lat", "127.0.0.1")
        if "::1" in self.call("ip", "address", "show", "lo").stdout:
            self.pair("send-lat", "::1")


if __name__ == "__main__":
    harness.main()
