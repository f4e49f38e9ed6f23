"""Processes for `anyrdma stat`, `top` and `inject` to look at, which do only what they are told."""

import ctypes
import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager

import harness
import probing
from harness import ANYRDMA, BUILD

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_ALL = 0x40000000


@contextmanager
def silenced(pid, all_threads=False):
    """Holds the device's thread, as a debugger does, so that the process runs but cannot answer."""
    libc = ctypes.CDLL(None, use_errno=True)

    def ptrace(request, thread):
        if libc.ptrace(request, thread, None, None):
            raise OSError(ctypes.get_errno(), "ptrace")

    threads = [thread for thread in map(int, os.listdir(f"/proc/{pid}/task"))
               if all_threads or thread != pid]
    for thread in threads:
        ptrace(PTRACE_SEIZE, thread)
        ptrace(PTRACE_INTERRUPT, thread)
        os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        for thread in threads:
            ptrace(PTRACE_DETACH, thread)


class End:
    """A probe_watched."""

    def __init__(self, case, name, memory, options, enter):
        self.child = subprocess.Popen(
            [*enter, ANYRDMA, "run", *options, "--", BUILD / "bin/probe_watched", name, memory],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=harness.environment())
        case.addCleanup(self.end)
        self.pid = self.child.pid
        self.address = self.answer()

    def end(self):
        with self.child:
            self.child.kill()

    def answer(self):
        assert select.select([self.child.stdout], [], [], 60)[0], "probe_watched hangs"
        return self.child.stdout.readline().decode().strip()

    def order(self, text):
        self.child.stdin.write(f"{text}\n".encode())
        assert self.answer() == "done", f"probe_watched failed at {text}"

    def connect(self, other):
        self.order(f"connect {other.address}")
        other.order(f"connect {self.address}")

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)


class TestCase(probing.TestCase):
    def end(self, name="end", memory="private", options=(), enter=()):
        return End(self, name, memory, options, enter)

    def pair(self, memory="private", options=()):
        ends = [self.end(name, memory, options) for name in ("initiator", "target")]
        ends[0].connect(ends[1])
        return ends

    def text(self, *words):
        return self.call(ANYRDMA, "stat", *words, encoding="utf-8").stdout

    def report(self, *words):
        return json.loads(self.text("--json", *words))["processes"]

    def entry(self, end):
        [entry] = self.report(end.pid)
        return entry
