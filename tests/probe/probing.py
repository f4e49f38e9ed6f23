"""What the probe's tests share. Each runs in a private network, alone with its own processes."""

import sys

import harness
import hosts
from harness import ANYRDMA, BUILD

MISTAKES = BUILD / "bin/probe_mistakes"
SCRIPT = BUILD / "bin/probe_script"
LINKS = ([], ["--link", "wire"])


def faults(*specs):
    return [word for spec in specs for word in ("--fault", spec)]


class TestCase(harness.TestCase):
    def run_with(self, options, *command, **more):
        return self.call(ANYRDMA, "run", *options, "--", *command, **more)

    def script(self, options, *steps, **more):
        """The numbers that each step printed."""
        lines = self.run_with(options, SCRIPT, *steps, **more).stdout.splitlines()
        return [[int(word) for word in line.split()] for line in lines]

    def start(self, options, *command):
        process = hosts.Process([ANYRDMA, "run", *options, "--", *command], harness.environment())
        self.addCleanup(process.stop)
        return process

    def start_pair(self, server_options, client_options, *command):
        """A stock program that meets its peer on TCP port 18515."""
        self.need(command[0])
        server = self.start(server_options, *command)
        server.wait_until(lambda: server.listens(18515))
        return server, self.start(client_options, *command, "127.0.0.1")

    def start_rping(self, server_options, client_options, *arguments):
        self.need("rping")
        command = ["stdbuf", "-oL", "rping", "-a", "127.0.0.1", *arguments]
        server = self.start(server_options, *command, "-s", "-d")
        server.wait_until(lambda: "rdma_listen" in server.output)
        server.wait_until(lambda: self.is_asleep(server.pid))
        return server, self.start(client_options, *command, "-c")

    @staticmethod
    def is_asleep(pid):
        with open(f"/proc/{pid}/stat", encoding="ascii") as status:
            return status.read().rpartition(")")[2].split()[0] == "S"

    def failure_of(self, process):
        """The output of a program that must fail."""
        process.wait_until(lambda: process.status is not None)
        self.assertGreater(process.status, 0, process.output)
        return process.output


def main():
    if not hosts.enter_private_network():
        print("this user may not create namespaces")
        sys.exit(77)
    harness.main()
