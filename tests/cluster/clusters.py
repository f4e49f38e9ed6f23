"""What the tests of clusters share."""

import os
import subprocess
from pathlib import Path

import harness
from harness import ANYRDMA, BUILD

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class TestCase(harness.TestCase):
    def setUp(self):
        self.need_namespaces()

    def cluster(self, script, *options, before=(), **more):
        """Runs a shell script, which stops at its first failure, on the first host."""
        return self.call(*before, ANYRDMA, "cluster", "run", *options, "--", "bash", "-ec", script,
                         **more)

    def lines(self, script, *options, **more):
        return self.cluster(script, *options, **more).stdout.splitlines()

    def open_folder(self):
        """One that an ordinary user may write in."""
        folder = self.folder()
        folder.chmod(0o777)
        return folder

    def ordinary_user(self):
        """What to put before a command to run it as one."""
        if os.geteuid():
            return []
        trial = [*NOBODY, "unshare", "-Urm", "ls", ANYRDMA]
        if subprocess.run(trial, capture_output=True, check=False).returncode:
            self.skipTest("the user nobody cannot run the build, or make namespaces")
        return [*NOBODY, "env", "HOME=/"]


def processes_with(marker):
    """The ids of those whose command line has it."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            pass
    return found


def program(name):
    return BUILD / "tests" / name
