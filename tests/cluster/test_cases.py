"""Runs the C cases, and those of the verbs, between two hosts of a cluster."""

import os

import clusters
import harness
from clusters import program
from harness import ANYRDMA

WIRE = {"VERBS_TEST_WAY": "wire"}
FAILURES = ("links", "hosts", "connections", "^connections/slowly_*")
NOT_ON_THE_WIRE = ("^hosts/a_paused_*", "^links/rails_do_not_meet", "^links/nor_at_one_*",
                   "^links/a_rendezvous_*", "^connections/a_crashed_*")
PACE = ("pace", "^pace/faulty_*")
DATA = ("atomics", "errors", "flush", "order", "passive", "sequences", "srq", "states", "transfer",
        "windows")


class Cases(clusters.TestCase):
    def between_hosts(self, options, suite, *patterns, **variables):
        """Targets enter node2 by themselves, for which they need to be root in the cluster."""
        return self.call(*(["unshare", "-Ur"] if os.geteuid() else []), ANYRDMA, "cluster", "run",
                         "--hosts", 3, *options, "--", program("on-two-hosts"), program(suite),
                         *patterns, env=variables, timeout=550)

    def each_in_a_new_cluster(self, options, *patterns, **variables):
        names = self.with_device(program("cluster-test"), "--list", *patterns).stdout.split()
        self.assertTrue(names)
        for name in names:
            with self.subTest(name):
                self.between_hosts(["--rails", 2, *options], "cluster-test", name, **variables)

    def test_failures(self):
        self.each_in_a_new_cluster([], *FAILURES)

    def test_failures_on_infiniband(self):
        self.each_in_a_new_cluster(["--link-layer", "ib", "--zerocopy", "always"], "links",
                                   "connections/the_address_*", VERBS_TEST_API="extended")

    def test_failures_on_the_wire(self):
        self.each_in_a_new_cluster(["--link", "wire"], *FAILURES, *NOT_ON_THE_WIRE, **WIRE)

    def test_a_request_times_out_long(self):
        self.each_in_a_new_cluster([], "connections/slowly_*")

    def test_pace(self):
        slow = ["--rate", "100M", "--latency", "20ms"]
        self.between_hosts(slow, "cluster-test", *PACE)
        self.between_hosts([*slow, "--link", "wire"], "cluster-test", *PACE, **WIRE)

    def test_a_fault_strikes_its_own_request_on_a_slow_link(self):
        self.between_hosts(["--latency", "20ms", "--fault", "write:nth=2:status=RETRY_EXC_ERR"],
                           "cluster-test", "pace/faulty_*")

    def test_verbs(self):
        self.between_hosts([], "verbs-test", *DATA, "datagrams", "peers", "revoke", "tags")

    def test_verbs_on_slow_links(self):
        self.between_hosts(["--rate", "100G", "--latency", "5us"], "verbs-test", *DATA, "channels")


harness.main()
