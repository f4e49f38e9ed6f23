"""Programs in two network namespaces, with RoCEv2 between them."""

import drivers
import open_mpi
import stock

# In place of ssh: leaves the command for the test to run on the other host.
AGENT = b"""#!/bin/sh
shift
echo "$@" >partial && mv partial remote-command
"""


class TwoHosts(drivers.TestCase):
    def setUp(self):
        super().setUp()
        self.options = ("--net",)
        self.server_host, self.client_host = self.two_hosts()

    def test_perftest(self):
        for verb in ("send", "write", "read", "atomic"):
            self.perftest(f"ib_{verb}_bw", "-n", 200)

    def test_perftest_long(self):
        for verb in ("send", "write", "read", "atomic"):
            self.perftest(f"ib_{verb}_lat")
            self.perftest(f"ib_{verb}_bw", "-b", "-q", 4)
            self.perftest(f"ib_{verb}_bw", "-R")

    def test_rping(self):
        self.rping()

    def test_ucx(self):
        for test, size in (("tag_lat", 8), ("ucp_put_bw", 65536), ("ucp_get", 65536),
                           ("ucp_fadd", 8)):
            self.assert_counted(self.ucx_perftest(test, size), sent_bytes=200 * size)

    def test_mpi_long(self):
        near, far = self.server_host, self.client_host
        job = self.start_mpi_check(
            *open_mpi.UCX, "--host", f"{near.address}:2,{far.address}:2",
            "--leave-session-attached", "--mca", "plm_rsh_agent", self.write("agent", AGENT))
        command = self.home / "remote-command"
        job.wait_until(command.exists)
        # Both hosts have the same name, so Open MPI's files would collide.
        daemon = self.start(["sh", "-c", f'export TMPDIR=$(mktemp -d); {command.read_text()}'], far)
        for rank in self.finish_mpi_check(job, daemon):
            self.assertGreater(rank["wire_requests"], 0)
            self.assertGreater(rank["ring_requests"], 0)


if __name__ == "__main__":
    stock.main()
