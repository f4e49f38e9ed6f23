"""What the tests that start a proxy share. They run in a private network."""

from contextlib import ExitStack

import harness
import hosts
from proxies import AdapterProxy, Proxy

PATIENCE = 200  # seconds; spinning crawls on a busy machine


class TestCase(harness.TestCase):
    private_network = False

    def setUp(self):
        self.stack = ExitStack()
        self.addCleanup(self.stack.close)

    def need_private_network(self):
        if not self.private_network:
            self.skipTest("this user may not make a network namespace")

    def two_hosts(self):
        self.need_private_network()
        return self.stack.enter_context(hosts.two_hosts())

    def proxy(self, *options, env=None, **others):
        self.need_private_network()
        return self.stack.enter_context(
            Proxy(harness.ANYRDMA, *options, env=harness.environment(**(env or {})), **others))

    def adapter_proxy(self, host, *options, **others):
        return self.stack.enter_context(
            AdapterProxy(harness.ANYRDMA, host, *options, env=harness.environment(), **others))

    def start(self, device, program, *arguments):
        """`device` is what gives the program one."""
        self.need(program)
        return self.stack.enter_context(
            hosts.Process([*device, program, *arguments], harness.environment(ANYRDMA_LOG="info")))

    def serve(self, device, *command):
        server = self.start(device, *command)
        server.wait_until(lambda: "rdma_cm: listening" in server.output, PATIENCE)
        return server

    def pair(self, command, address, serving, calling):
        server = self.serve(serving, *command(address, True))
        return hosts.finish_pair(server, self.start(calling, *command(address, False)), PATIENCE)


def direct(host):
    return [*host.enter, harness.ANYRDMA, "run", "--net", "--"]


def rping(port, address, serves, count=10):
    return ["rping", "-s" if serves else "-c", "-a", address, "-p", port, "-V", "-S", 5000,
            "-C", count]


def perftest(program, port, address, serves):
    """A program with no network can meet its peer only through rdma_cm."""
    return [program, "-R", "-F", "-u", 18, "-n", 50, "-p", port, *([] if serves else [address])]


def unless_early(run, *arguments):
    """perftest -R listens a second time only after it has told its client to connect again."""
    for _ in range(4):
        try:
            return run(*arguments)
        except hosts.ProgramError as error:
            if "RDMA_CM_EVENT_REJECTED; error: 8" not in str(error):
                raise
    return run(*arguments)


def main():
    TestCase.private_network = hosts.enter_private_network()
    harness.main()
