"""MPI and perftest on the hosts of a cluster, as an ordinary user."""

import json
import shutil
from collections import Counter

import drivers
import harness
import hosts
import open_mpi
import stock


class Cluster(drivers.TestCase):
    def in_cluster(self, options, *command, **variables):
        """Returns its output, and the counters of each process that sent anything."""
        self.need_namespaces()
        if not shutil.which(command[0], path=stock.PATH):
            self.skipTest(f"{command[0]} is not installed")
        (self.home / "libexec").mkdir(mode=0o755, exist_ok=True)
        self.install("libexec/anyrdma/anyrdma-cluster")
        counters = self.home / "counters"
        job = hosts.Process(
            [*stock.without_privilege(), self.home / "bin/anyrdma", "cluster", "run",
             *self.extra_options, *options,
             "--counters-file", counters, "--", *command],
            harness.environment(HOME=self.home, TMPDIR=self.home, PATH=stock.PATH, **variables),
            self.home)
        output = job.finish(2 * stock.PATIENCE)
        self.assertEqual(drivers.complaints(output), [])
        lines = [json.loads(line) for line in counters.read_text().splitlines()]
        counters.unlink()
        return output, [Counter(line["counters"], **{line["device"]: 1}) for line in lines
                        if line["counters"]["sent_requests"]]

    def check_mpi(self, count, options, *command, **variables):
        output, ranks = self.in_cluster(["--hosts", count, *options], *command, **variables)
        self.assertIn(f"{count} ranks: all data is right", output)
        self.assertEqual(len(ranks), count)
        for rank in ranks:
            self.assertGreater(rank["sent_bytes"], 20 << 20)
            self.assertEqual(rank["wire_requests"] > 0, "wire" in options)

    def open_mpi(self, transport, *options):
        self.check_mpi(4, options, *open_mpi.MPIRUN, "-H", "node1,node2,node3,node4", *transport,
                       self.install("bin/mpi_check"))

    def test_open_mpi_on_four_hosts(self):
        self.open_mpi(open_mpi.UCX)

    def test_open_mpi_by_libfabric_long(self):
        self.open_mpi(open_mpi.LIBFABRIC)

    def test_open_mpi_on_infiniband_long(self):
        self.open_mpi(open_mpi.UCX, "--link-layer", "ib")

    def test_open_mpi_on_the_wire_long(self):
        self.open_mpi(open_mpi.UCX, "--link", "wire")

    def test_mpich_on_sixteen_hosts_long(self):
        self.need("mpicc.mpich")
        program = self.home / "mpi_check"
        self.call("mpicc.mpich", "-O2", harness.SOURCE / "tests/apps/mpi_check.c", "-o", program,
                  env={"MPICH_CC": "cc"})
        names = ",".join(f"node{number}" for number in range(1, 17))
        self.check_mpi(16, [], "mpiexec.hydra", "-hosts", names, "-n", 16, program,
                       **drivers.UCX_VERBS)

    def pair(self, options, command, port, *more):
        return self.in_cluster(options, "bash", "-ec", f"""
            anyrdma cluster exec node2 -- {command} -p {port} &
            until ssh node2 ss -ltn | grep -q :{port}; do sleep 0.02; done
            {command} -p {port} node2 {" ".join(more)}; wait $!""", **drivers.UCX_VERBS)

    def test_perftest_by_lid(self):
        self.need("ib_write_bw")
        for link in ("auto", "wire"):
            output, _ = self.pair(["--link-layer", "ib", "--rails", 2, "--link", link],
                                  "ib_write_bw -F -d anyrdma1 -n 100", 18515)
            self.assertRegex(output, "local address: LID 0x101 .*\n.*remote address: LID 0x102")

    def test_ucx_stripes_over_two_rails_long(self):
        _, devices = self.pair(["--rails", 2], "env UCX_RNDV_SCHEME=put_zcopy ucx_perftest", 13337,
                               "-t tag_bw -s 1048576 -n 200 -w 10")
        for name in ("anyrdma0", "anyrdma1"):
            sent = max(each["sent_bytes"] for each in devices if each[name])
            self.assertGreaterEqual(sent, 90 << 20)


harness.main()
