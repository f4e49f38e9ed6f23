"""Runs other people's programs on the device: without root, in a private network, with counters.

PROGRAMS_PREFIX names another installation, such as conda-forge's, whose programs and libraries
then come before the system's. APPS_OPTIONS has more options for every run, such as --chaos=1.
"""

import json
import os
import re
import shlex
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import harness
import hosts

NOBODY = 65534
RPING_GUARD = hosts.RPING_GUARD.relative_to(harness.BUILD)
PREFIX = os.environ.get("PROGRAMS_PREFIX")
PATH = (f"{PREFIX}/bin:" if PREFIX else "") + os.environ["PATH"]
PATIENCE = float(os.environ.get("PATIENCE", 200))  # seconds; spinning crawls on a busy machine
EXTRA_OPTIONS = shlex.split(os.environ.get("APPS_OPTIONS", ""))
CHAOS = any(option.startswith("--chaos") for option in EXTRA_OPTIONS)
if CHAOS:
    os.environ["UCX_UD_VERBS_TX_MIN_INLINE"] = "96"  # docs/programs.md says why
SUPPRESSIONS = Path(__file__).with_name("suppressions.txt")


def without_privilege(kept=""):
    """What to put before a command. Root of a small user namespace has nobody else to become."""
    # The signal ends the program even if the test is killed.
    drop = ["setpriv", f"--inh-caps=-all{kept}", f"--ambient-caps=-all{kept}", "--pdeathsig=KILL"]
    if os.geteuid() != 0:
        return drop
    maps = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    if any(int(first) <= NOBODY < int(first) + int(count) for first, _, count in maps):
        return [*drop, f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return [*drop, "--bounding-set=-all"]


class Program(hosts.Process):
    counters_file = None

    @property
    def output(self):
        return re.sub(r"\Aanyrdma: chaos with seed .*\n", "", super().output)

    @property
    def processes(self):
        """The counters of each process that opened the device and has exited."""
        lines = self.counters_file.read_text().splitlines()
        return [Counter(json.loads(line)["counters"]) for line in lines]

    @property
    def counted(self):
        return sum(self.processes, Counter())

    def listens_for_rdma(self, port):
        """Needs `--log info`."""
        return bool(re.search(rf"rdma_cm: listening on \S*:{port}\b", self.output))


class TestCase(harness.TestCase):
    private_network = False
    options = ()  # for `anyrdma run`
    capabilities = ""  # that the programs keep, such as ",+ipc_lock"
    own_faults = ()  # patterns for the explanations that the program deserves
    server_host = client_host = hosts.LOOPBACK

    def setUp(self):
        # The checkout may lie where the unprivileged user cannot read, so the build is copied.
        self.home = self.folder()
        self.home.chmod(0o777)
        for name in ("bin/anyrdma", "lib/libanyrdma-preload.so", RPING_GUARD):
            self.install(name)
        suppressions = self.write("suppressions", SUPPRESSIONS.read_bytes())
        self.extra_options = EXTRA_OPTIONS and [*EXTRA_OPTIONS, "--suppressions", suppressions]

    def install(self, name):
        if not (harness.BUILD / name).exists():
            self.skipTest(f"{name} was not built")
        copy = self.home / name
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(harness.BUILD / name, copy)
        for path in (copy, copy.parent):
            path.chmod(0o755)
        return copy

    def write(self, name, data):
        path = self.home / name
        path.write_bytes(data)
        path.chmod(0o755)
        return path

    def need_private_network(self):
        if not self.private_network:
            self.skipTest("this user may not make a network namespace")

    def not_under_chaos(self, fault):
        if CHAOS:
            self.skipTest(f"{fault}: see docs/programs.md")

    def two_hosts(self, subnet=1):
        self.need_private_network()
        network = hosts.two_hosts(subnet=subnet)
        self.addCleanup(network.__exit__, None, None, None)
        return network.__enter__()

    def use_interface(self):
        """For programs that shun loopback. Both ends still run on one host."""
        self.server_host = self.client_host = self.two_hosts()[0]

    def start(self, command, host=hosts.LOOPBACK, env=None):
        if not shutil.which(command[0], path=PATH):
            self.skipTest(f"{command[0]} is not installed")
        descriptor, counters = tempfile.mkstemp(dir=self.home)
        os.fchmod(descriptor, 0o666)
        os.close(descriptor)
        if "--reuid" in " ".join(without_privilege()):
            os.chown(counters, NOBODY, NOBODY)
        libraries = {"LD_LIBRARY_PATH": f"{PREFIX}/lib"} if PREFIX else {}
        if command[0] == "rping":
            libraries["LD_PRELOAD"] = self.home / RPING_GUARD
        if command[0] == "ibv_xsrq_pingpong" or "XRC" in command:
            self.need_private_network()  # and so a /tmp of our own, for their fixed file names
        program = Program(
            [*host.enter, *without_privilege(self.capabilities), self.home / "bin/anyrdma", "run",
             *self.extra_options, *self.options, "--counters-file", counters, "--", *command],
            harness.environment(HOME=self.home, TMPDIR=self.home, PATH=PATH, **libraries,
                                **(env or {})), self.home)
        program.counters_file = Path(counters)
        self.addCleanup(program.stop)
        return program

    def serve(self, command, port, rdma_cm=False, env=None):
        talkative = {"ANYRDMA_LOG": "info"} if rdma_cm else {}
        server = self.start(command, self.server_host, {**talkative, **(env or {})})
        listens = server.listens_for_rdma if rdma_cm else server.listens
        server.wait_until(lambda: listens(port))
        return server

    def finish(self, program):
        program.finish(PATIENCE)
        self.assert_untroubled(program)
        return program

    def pair(self, server_command, client_command, port, rdma_cm=False, env=None):
        """Runs both to a successful end, and returns them."""
        server = self.serve(server_command, port, rdma_cm, env)
        client = self.start(client_command, self.client_host, env)
        hosts.finish_pair(server, client, PATIENCE)
        for program in [client] if rdma_cm else [client, server]:
            self.assert_untroubled(program)
        return server, client

    def assert_untroubled(self, program):
        """A program that is used correctly must provoke no explanation. Most of them leak."""
        lines = re.findall(r"anyrdma\[\d+\]: (?!warning: leak:| )(.*)", program.output)
        self.assertEqual([line for line in lines
                          if not any(re.match(fault, line) for fault in self.own_faults)], [],
                         program.command)

    def assert_counted(self, program, **least):
        """The traffic went through the device, and not by some other transport."""
        for name, amount in least.items():
            self.assertGreaterEqual(program.counted[name], amount,
                                    f"{name} of {program.command}\n{program.output}")
        if self.server_host != self.client_host and "sent_bytes" in least:
            self.assertGreater(program.counted["wire_requests"], 0)


def main():
    TestCase.private_network = hosts.enter_private_network()
    harness.main()
