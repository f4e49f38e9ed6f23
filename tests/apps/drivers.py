"""How to run and check the programs that are tested both on one host and between two."""

import re

import hosts
import open_mpi
import stock

UCX_VERBS = {"UCX_TLS": "rc_verbs,ud_verbs"}
if stock.PREFIX:
    UCX_VERBS["UCX_FENCE_MODE"] = "weak"  # docs/programs.md says why


def complaints(output):
    return re.findall(".*(?:ERROR|WARN).*", output)


class TestCase(stock.TestCase):
    device = "anyrdma0"

    def perftest(self, program, *arguments):
        port = hosts.free_port()
        command = [program, "-F", "-p", port, *arguments]
        _, client = self.pair(command, [*command, self.server_host.address], port,
                              rdma_cm="-R" in arguments)
        self.assertRegex(client.output, f"Device +: {self.device}")
        results = [(int(size), int(count)) for size, count
                   in re.findall(r"^ *(\d+) +(\d+) +\S", client.output, re.MULTILINE)]
        self.assertTrue(results, client.output)
        if "-a" in arguments and "UD" not in arguments:
            self.assertEqual([size for size, _ in results], [2**n for n in range(1, 24)])
        # With -b, some versions add both directions together.
        moved = sum(size * count for size, count in results) // (2 if "-b" in arguments else 1)
        self.assert_counted(client, sent_bytes=moved * 9 // 10)
        return client

    def rping(self, *arguments, address=None):
        port = hosts.free_port()
        common = ["-V", "-C", 20, "-S", 5000, "-a", address or self.server_host.address,
                  "-p", port, *arguments]
        server, client = self.pair(["rping", "-s", *common], ["rping", "-c", *common], port,
                                   rdma_cm=True)
        self.assertNotIn("mismatch", client.output)
        self.assert_counted(server, sent_bytes=2 * 20 * 4000)
        self.assert_counted(client, received_messages=2 * 20)

    def ucx_perftest(self, test, size, count=200, env=None, more=()):
        port = hosts.free_port()
        command = ["ucx_perftest", "-p", port]
        _, client = self.pair(
            command,
            [*command, self.server_host.address, "-t", test, "-s", size, "-n", count, "-w", 10,
             *more],
            port, env={**UCX_VERBS, **(env or {})})
        self.assertRegex(client.output, rf"Final: +{count} ")
        self.assertEqual(complaints(client.output), [])
        return client

    def fi_pingpong(self, endpoint, size, count=20):
        port = hosts.free_port()
        command = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", count, "-S", size]
        # After an empty poll, rxm_ep_do_progress looks for disconnects, by default every 10 ms. If
        # the last completion and the peer's exit both come between the two, it closes the QP with
        # the completion unread. That look also accepts connections, so it cannot be turned off.
        env = {"FI_UNIVERSE_SIZE": 4, "FI_OFI_RXM_CM_PROGRESS_INTERVAL": 250_000}
        ends = self.pair([*command, "-B", port], [*command, "-P", port, self.server_host.address],
                         port, env=env)
        for end in ends:
            self.assertNotRegex(end.output, "(?i)corrupt|error")
            self.assert_counted(end, sent_bytes=count * (1000 if size == "all" else size))
        return ends

    def start_mpi_check(self, *arguments):
        self.need_private_network()
        return self.start([*open_mpi.MPIRUN, "-n", 4, *arguments, self.install("bin/mpi_check")],
                          self.server_host)

    def finish_mpi_check(self, job, *daemons):
        """Returns the counters of the ranks."""
        self.assertIn("4 ranks: all data is right", self.finish(job).output)
        self.assertEqual(complaints(job.output), [])
        ranks = [rank for launcher in (job, *map(self.finish, daemons))
                 for rank in launcher.processes if rank["sent_requests"]]
        self.assertEqual(len(ranks), 4)
        for rank in ranks:
            self.assertGreater(rank["sent_bytes"], 20 << 20)
        return ranks
