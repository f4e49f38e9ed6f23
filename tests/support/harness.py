"""What the Python tests of the command, the library and the packages share."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
ANYRDMA = Path(os.environ.get("ANYRDMA", SOURCE / "build/bin/anyrdma"))
BUILD = ANYRDMA.parents[1]


def environment(**variables):
    """This process's, without settings that would change what is tested."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ANYRDMA_")}
    # The cluster's ssh runs $SHELL, and Open MPI warns without one if the user has no login shell.
    fixed = {"LC_ALL": "C", "SHELL": "/bin/sh"}
    return {**kept, **fixed, **{name: str(value) for name, value in variables.items()}}


class TestCase(unittest.TestCase):
    maxDiff = None

    def folder(self):
        """A new folder that lasts as long as the test."""
        made = tempfile.TemporaryDirectory(prefix="anyrdma-test-")
        self.addCleanup(made.cleanup)
        return Path(made.name).resolve()

    def call(self, *command, status=0, env=None, timeout=100, **options):
        """Runs a command to its end, and checks its exit status unless that is None."""
        words = [str(word) for word in command]
        result = subprocess.run(words, env=environment(**(env or {})), timeout=timeout,
                                capture_output=True, text=True, check=False, **options)
        if status is not None:
            self.assertEqual(result.returncode, status, f"{words}\n{result.stdout}{result.stderr}")
        return result

    def with_device(self, *command, **options):
        return self.call(ANYRDMA, "run", "--", *command, **options)

    def need(self, *programs):
        for program in programs:
            if not shutil.which(program):
                self.skipTest(f"{program} is not installed")

    def need_namespaces(self):
        if self.call("unshare", "-Urm", "true", status=None).returncode:
            self.skipTest("this user may not create namespaces")


def main():
    """Runs the methods named on the command line, or all. A skip becomes exit status 77."""
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*.{name}" for name in sys.argv[1:]] or None
    result = unittest.TextTestRunner().run(loader.loadTestsFromModule(sys.modules["__main__"]))
    if not result.wasSuccessful() or not result.testsRun:
        sys.exit(1)
    if len(result.skipped) >= result.testsRun:
        print(result.skipped[0][1])
        sys.exit(77)
