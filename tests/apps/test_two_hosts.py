"""Programs in two network namespaces, with RoCEv2 between them."""

from pathlib import Path

import drivers
import hosts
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

    def test_pingpong_across_a_router(self):
        """It asks for a hop limit of 1, which Linux replaces."""
        sides = [(self.server_host, self.client_host), self.two_hosts(subnet=2)]
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        for router, host in sides:
            host.call("ip", "route", "add", "default", "via", router.address)
        self.server_host, self.client_host = (host for _, host in sides)
        port = hosts.free_port()
        command = ["ibv_rc_pingpong", "-c", "-p", port, "-g", 0, "-n", 50]
        for end in self.pair(command, [*command, self.server_host.address], port):
            self.assert_counted(end, sent_bytes=50 * 4096)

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
