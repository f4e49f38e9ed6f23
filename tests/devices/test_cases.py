"""Runs the cases of devices-test in each arrangement of devices and interfaces."""

import harness
from harness import ANYRDMA, BUILD
from hosts import enter_private_network, two_rails

TIED = ("--device", "anyrdma0=rail0", "--device", "anyrdma1=rail1")
WIRE = {"VERBS_TEST_WAY": "wire"}


class Cases(harness.TestCase):
    def setUp(self):
        if not PRIVATE:
            self.skipTest("this user may not make a network namespace")
        self.near, self.far = self.enterContext(two_rails())

    def cases(self, options, *topics, **variables):
        self.call(ANYRDMA, "run", *options, "--", BUILD / "tests/devices-test", *topics,
                  env={"ANYRDMA": ANYRDMA, **variables}, timeout=380)

    def test_untied(self):
        self.cases(["--devices", "2"], "^carrier", "^sharing")

    def test_on_infiniband(self):
        self.cases(["--devices", "2", "--link-layer", "ib"], "apart", "connections")

    def test_on_the_wire(self):
        self.cases(["--devices", "2", "--link", "wire"], "^carrier", "^sharing", **WIRE)

    def test_on_the_wire_by_lid(self):
        self.cases(["--devices", "2", "--link", "wire", "--link-layer", "ib"], "apart", **WIRE)

    def test_sharing_an_address(self):
        self.cases(["--devices", "2", "--net"], "sharing")

    def test_tied(self):
        self.cases(TIED, "^sharing")

    def test_tied_between_hosts(self):
        self.cases([*TIED, "--net"], "carrier/a_transfer_*", "carrier/a_cut_*", **WIRE,
                   VERBS_TEST_TARGET_NETWORK=f"/proc/{self.far[0].holder}/ns/net")


PRIVATE = enter_private_network()
harness.main()
