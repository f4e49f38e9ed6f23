"""Stock programs that take the device for a vendor's adapter, with the settings they have there."""

import re
import resource
from concurrent.futures import ThreadPoolExecutor

import drivers
import open_mpi
import stock

# The first device of each, and what UCX needs there: docs/programs.md says why.
OTHERS = {"connectx-3": ("mlx4_0", {}), "connectx-7": ("mlx5_0", {}), "broadcom": ("bnxt_re0", {}),
          "e810": ("irdma0", {"UCX_TLS": "ud_verbs,self"}),
          "qedr": ("qedr0", {"UCX_IB_TX_MIN_SGE": "2"})}
SMALL_POOLS = {"UCX_IB_RX_QUEUE_LEN": 64, "UCX_IB_TX_BUFS_GROW": 64, "UCX_IB_RX_BUFS_GROW": 64,
               "UCX_IB_ALLOC": "mmap"}
VERBS = ("send", "write", "read", "atomic")


class Imitation(drivers.TestCase):
    def setUp(self):
        super().setUp()
        self.imitate("connectx-5", "mlx5_0")
        self.near, self.far = self.two_hosts()
        self.server_host = self.client_host = self.near

    def imitate(self, profile, device):
        self.options, self.device = ("--imitate", profile), device

    def use_two_hosts(self):
        self.options += ("--net",)
        self.client_host = self.far

    def lock_freely(self):
        """As on a cluster's node: by a high `ulimit -l`, or else by root's CAP_IPC_LOCK."""
        most = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        if most == resource.RLIM_INFINITY or most >= 1 << 30:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
            return
        self.capabilities = ",+ipc_lock"
        trial = self.call(*stock.without_privilege(self.capabilities), "cat", "/proc/self/uid_map",
                          status=None)
        if trial.stdout.split() != ["0", "0", "4294967295"]:  # a user namespace's does not count
            self.skipTest("'ulimit -l' is too low, and this user may not raise it")

    def check_perftest(self, program, *arguments):
        is_inline = "send" in program or "write" in program
        client = self.perftest(program, "-n", 200, *arguments,
                               *(("-s", 64, "-I", 64) if is_inline else ()))
        self.assertRegex(client.output, r"ibv_wr\* API +: ON")
        self.assertEqual(client.counted["inline_requests"] >= 200, is_inline, program)

    def each_perftest(self, kinds, *arguments):
        programs = [f"ib_{verb}_{kind}" for verb in VERBS for kind in kinds]
        with ThreadPoolExecutor(len(programs)) as pool:
            list(pool.map(lambda program: self.check_perftest(program, *arguments), programs))

    def test_perftest(self):
        self.each_perftest(("lat", "bw"), "-d", "mlx5_0", "-x", 3)

    def test_perftest_rdma_cm(self):
        self.each_perftest(("lat", "bw"), "-R")

    def test_perftest_between_hosts(self):
        self.use_two_hosts()
        self.each_perftest(("bw",), "-d", "mlx5_0", "-x", 3)

    def test_ucx_info(self):
        said = self.finish(self.start(["ucx_info", "-d"])).output
        self.assertEqual(re.findall(r"Transport: (\w+)\n.*Device: mlx5_0:1", said),
                         ["rc_verbs", "ud_verbs"])
        self.assertEqual(drivers.complaints(said), [])

    def check_ucx(self, **settings):
        for test, size in (("tag_lat", 8), ("ucp_put_bw", 65536), ("ucp_get", 65536)):
            client = self.ucx_perftest(test, size, env=settings)
            self.assert_counted(client, sent_bytes=200 * size,
                                inline_requests=200 if size == 8 else 0)

    def test_ucx(self):
        """It prefers the device to TCP."""
        self.lock_freely()
        self.use_two_hosts()
        self.check_ucx(UCX_TLS="^sm")

    def test_ucx_within_the_usual_ulimit(self):
        if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] in range(8 << 20):
            self.skipTest("'ulimit -l' is below 8 MiB")
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (8 << 20, 8 << 20))
        self.check_ucx(UCX_TLS="rc,ud", **SMALL_POOLS)

    def check_libfabric(self, endpoint, size):
        for end in self.fi_pingpong(endpoint, size):
            self.assert_counted(end, inline_requests=1)

    def test_libfabric(self):
        for endpoint in ("msg", "dgram"):
            self.check_libfabric(endpoint, 64)

    def test_libfabric_rdm(self):
        self.lock_freely()
        self.check_libfabric("rdm", 64)

    def check_mpi(self, *arguments):
        self.lock_freely()
        for rank in self.finish_mpi_check(self.start_mpi_check(*arguments)):
            self.assertGreater(rank["inline_requests"], 0)

    def test_mpi(self):
        """Open MPI takes UCX for this adapter without being told to."""
        self.check_mpi("--mca", "pml", "ucx", "--mca", "osc", "ucx", "-x", "UCX_TLS=rc,ud,self")

    def test_mpi_libfabric_long(self):
        self.check_mpi(*open_mpi.LIBFABRIC)

    def test_mpi_openib_long(self):
        self.options += ("--link-layer", "ib")
        self.check_mpi("--mca", "btl", "openib,self", "--mca", "btl_openib_allow_ib", 1)

    def test_other_adapters_long(self):
        self.lock_freely()
        for profile, (device, ucx) in OTHERS.items():
            with self.subTest(profile):
                self.imitate(profile, device)
                for verb in ("send", "write", "read"):
                    self.perftest(f"ib_{verb}_bw", "-n", 200)
                self.perftest("ib_send_lat", "-n", 200, "-R", "-I", 64)
                for endpoint in ("msg", "rdm", "dgram"):
                    self.fi_pingpong(endpoint, 900)
                self.assert_counted(self.ucx_perftest("tag_lat", 5000, env=ucx), sent_bytes=10**6)
                settings = [word for item in ucx.items() for word in ("-x", "=".join(item))]
                self.finish_mpi_check(self.start_mpi_check(*open_mpi.UCX, *settings))


if __name__ == "__main__":
    stock.main()
