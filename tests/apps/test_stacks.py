"""qperf, fio, and the libraries through which most programs reach verbs."""


import drivers
import harness
import hosts
import open_mpi
import stock

QPERF_TESTS = {
    "rc": ["bw", "bi_bw", "lat", "rdma_read_bw", "rdma_read_lat", "rdma_write_bw", "rdma_write_lat",
           "rdma_write_poll_lat", "compare_swap_mr", "fetch_add_mr"],
    "ver_rc": ["compare_swap", "fetch_add"],
    "uc": ["bw", "bi_bw", "lat", "rdma_write_bw", "rdma_write_lat", "rdma_write_poll_lat"],
    "ud": ["bw", "bi_bw", "lat"],
}


class Qperf(stock.TestCase):
    own_faults = ("cannot destroy this PD",)  # it deregisters its memory afterwards

    def qperf(self, tests, *arguments):
        port = hosts.free_port()
        server = self.serve(["qperf", "-lp", port], port)
        for test in tests:
            client = self.start(["qperf", "-lp", port, "127.0.0.1", "-t", 1, "-to", 60,
                                 *arguments, test])
            self.assertRegex(self.finish(client).output, r"(bw|latency|msg_rate) += +[0-9]")
            self.assert_counted(client, sent_requests=10)
        self.assert_untroubled(server)

    def test_qperf(self):
        self.qperf(["ver_rc_fetch_add", "ud_lat"])

    def test_qperf_long(self):
        self.qperf([f"{kind}_{test}" for kind, tests in QPERF_TESTS.items() for test in tests])

    def test_qperf_rdma_cm_long(self):
        self.qperf([f"rc_{test}" for test in QPERF_TESTS["rc"]], "-cm1")


class Fio(stock.TestCase):
    own_faults = ("cannot destroy this",)  # it destroys the CQ before the QP, and no region

    def fio(self, verb):
        port = hosts.free_port()
        # A job in a process of its own would leave by _exit(), and write no counters.
        job = ["fio", "--thread", "--name=job", "--ioengine=rdma", f"--port={port}",
               "--bs=64k", "--size=4m"]
        _, client = self.pair(
            [*job, "--rw=read", "--iodepth=64"],  # a receive for each send, as rnr_retry is 0
            [*job, "--rw=write", "--iodepth=1", "--hostname=127.0.0.1", f"--verb={verb}"],
            port, rdma_cm=True)
        self.assertIn("err= 0", client.output)
        return client

    def test_fio(self):
        for verb in ("write", "read", "send"):
            self.assert_counted(self.fio(verb), sent_bytes=4 << 20)


class Libfabric(drivers.TestCase):
    def test_libfabric(self):
        self.use_interface()
        for endpoint, size in (("msg", 100_000), ("rdm", 100), ("rdm", 1 << 20), ("dgram", 900)):
            self.fi_pingpong(endpoint, size)

    def test_libfabric_all_sizes_long(self):
        self.use_interface()
        for endpoint in ("msg", "rdm", "dgram"):
            self.fi_pingpong(endpoint, "all", count=5)


class Ucx(drivers.TestCase):
    def check(self, test, size):
        self.need_private_network()
        client = self.ucx_perftest(test, size)
        if test != "tag_bw":  # there, the receiver fetches large messages
            self.assert_counted(client, sent_bytes=200 * size)
        self.assert_counted(client, sent_requests=200)

    def test_ucx(self):
        for test, size in (("tag_lat", 8), ("tag_bw", 1 << 20), ("ucp_put_bw", 65536),
                           ("ucp_get", 65536), ("ucp_fadd", 8)):
            self.check(test, size)

    def test_ucx_long(self):
        for test in ("tag_lat", "tag_sync_lat", "ucp_put_lat", "ucp_get", "stream_lat",
                     "ucp_am_lat"):
            for size in (8, 5000, 300_000):
                self.check(test, size)
        for test in ("ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"):
            for size in (4, 8):
                self.check(test, size)

    def test_ucx_asleep(self):
        self.need_private_network()
        if stock.CHAOS:  # UCX counts on an event for what came before it armed the CQ
            self.options = ("--profile", "connectx-5")
        for test, size in (("tag_lat", 8), ("tag_bw", 100_000), ("ucp_am_lat", 8)):
            client = self.ucx_perftest(test, size, 2000, more=("-E", "sleep"))
            self.assert_counted(client, sent_requests=2000)

    def test_ucx_stripes_over_two_devices(self):
        self.need_private_network()
        self.options = ("--devices", 2)
        client = self.ucx_perftest("tag_bw", 1 << 20, env={"UCX_RNDV_SCHEME": "put_zcopy"})
        self.assertEqual(len(client.processes), 2)
        for device in client.processes:
            self.assertGreaterEqual(device["sent_bytes"], 90 << 20)

    def test_ucx_ud(self):
        self.need_private_network()
        client = self.ucx_perftest("tag_lat", 20000, env={"UCX_TLS": "ud_verbs"})
        self.assert_counted(client, sent_bytes=200 * 20000)


class OpenMpi(drivers.TestCase):
    def test_mpi_ucx(self):
        self.finish_mpi_check(self.start_mpi_check(*open_mpi.UCX))

    def test_mpi_libfabric(self):
        self.use_interface()
        self.finish_mpi_check(self.start_mpi_check(*open_mpi.LIBFABRIC))

    def test_mpi_ucx_ring_long(self):
        self.options = ("--zerocopy", "off", "--process-vm", "off")
        self.finish_mpi_check(self.start_mpi_check(*open_mpi.UCX))


class Mpich(drivers.TestCase):
    # A rank of MPICH 5 may flush its connections after its peers have ended: see docs/programs.md.
    own_faults = (r"QP .* retries exceeded: .* (or it has ended|its process has no such QP)",)

    def test_mpich_long(self):
        self.need_private_network()
        compiler = f"{stock.PREFIX}/bin/mpicc" if stock.PREFIX else "mpicc.mpich"
        self.need(compiler)
        program = self.home / "mpi_check"
        self.call(compiler, "-O2", harness.SOURCE / "tests/apps/mpi_check.c", "-o", program,
                  env={"MPICH_CC": "cc"})
        settings = {**drivers.UCX_VERBS, "MPIR_CVAR_NOLOCAL": 1, "MPIR_CVAR_CH4_NETMOD": "ucx",
                    "UCX_RC_VERBS_TIMEOUT": "50ms"}
        self.finish_mpi_check(self.start(["mpiexec.hydra", "-n", 4, program], env=settings))


class Dapl(stock.TestCase):
    def dtest(self, library, device, *arguments):
        self.need_private_network()  # its ports are fixed
        line = f'ia u2.0 nonthreadsafe default {library}.so.2 dapl.2.0 "{device}" ""\n'
        env = {"DAT_OVERRIDE": self.write("dat.conf", line.encode()), "DAPL_SCM_NETDEV": "lo"}
        command = ["dtest", "-P", "ia", *arguments]
        for end in self.pair([*command, "-s"], [*command, "-h", self.server_host.address], 15828,
                             env=env):
            self.assertIn("DAPL Test Complete. PASSED", end.output)  # its status is always 0
            self.assert_counted(end, sent_requests=10)

    def test_dapl_scm(self):
        self.dtest("libdaploscm", "anyrdma0 1")

    def test_dapl_cma_long(self):
        self.use_interface()
        self.dtest("libdaplofa", f"{self.server_host.interface} 0")

    def test_dapl_ucm_long(self):
        self.options = ("--link-layer", "ib")
        self.dtest("libdaploucm", "anyrdma0 1")


if __name__ == "__main__":
    stock.main()
