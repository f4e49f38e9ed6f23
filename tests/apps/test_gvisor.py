"""Programs inside gVisor, whose kernel is not Linux. The sandbox has only a loopback network."""

import os
import shutil

import harness
import hosts
from harness import ANYRDMA, BUILD

SANDBOX = ["runsc", "--ignore-cgroups", "--network=none"]


class Gvisor(harness.TestCase):
    def inside(self, *command: object) -> str:
        if not shutil.which("runsc") or not PRIVATE:
            self.skipTest("it needs runsc, and namespaces")
        rootless = ["--rootless"] if os.geteuid() else []
        sandbox = [*SANDBOX, *rootless, "--root", self.folder(), "do"]
        if self.call(*sandbox, "true", status=None).returncode:
            self.skipTest("runsc does not work here")
        return self.call(*sandbox, ANYRDMA, "run", *command, timeout=500).stdout

    def test_on_one_host_long(self) -> None:
        said = self.inside("--", BUILD / "tests/verbs-test", "transfer", "atomics", "datagrams",
                           "channels", "errors")
        self.assertIn(" 0 failed", said)

    def test_on_the_wire_long(self) -> None:
        said = self.inside("--link", "wire", "--", BUILD / "tests/verbs-test", "transfer/rc_*",
                           "transfer/ud_*")
        self.assertIn(" 0 failed", said)

    def test_files_long(self) -> None:
        self.assertIn(" 0 failed", self.inside("--", BUILD / "tests/preload/preload-test", "files"))

    def test_netlink_long(self) -> None:
        said = self.inside("--", "sh", "-c", "ibv_rc_pingpong >/dev/null & rdma link; "
                           "until rdma resource show qp | grep INIT; do :; done; kill $!")
        self.assertRegex(said, "anyrdma0/1 state ACTIVE .*\n.* comm ibv_rc_pingpong")

    def test_rdma_cm_long(self) -> None:
        self.assertIn(" 0 failed", self.inside("--", BUILD / "tests/cm-test", "connecting"))


PRIVATE = hosts.enter_private_network()
harness.main()
