#!/usr/bin/python3
"""Runs rdma-core's own Python tests, less the vendors' files, on the device.

Usage: run.py [PATTERN...]      With patterns, only the tests whose names contain one.
"""

import gzip
import importlib
import os
import random
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import harness
import hosts

PACKAGE = "python3-pyverbs"
SUITE = Path("usr/share/doc/rdma-core/tests")
VENDORS = ("test_mlx5", "test_efa")
# What passes of the 171 tests of rdma-core 44. Later versions have more tests.
LEAST_PASSES = 144


def give_up(reason):
    print(reason)
    sys.exit(77)


def find_suite():
    """Slim images leave /usr/share/doc out, so there the package is unpacked in the build folder."""
    unpacked = harness.BUILD / PACKAGE
    for root in (Path("/"), unpacked):
        if (root / SUITE / "__init__.py").exists():
            return root / SUITE
    with tempfile.TemporaryDirectory() as folder:
        script = 'apt-get -qq download "$1" && dpkg-deb --extract ./*.deb "$2"'
        subprocess.run(["sh", "-c", script, "sh", PACKAGE, unpacked], cwd=folder, check=False)
    if not (unpacked / SUITE).exists():
        give_up(f"rdma-core's tests are not installed, and {PACKAGE} cannot be downloaded")
    return unpacked / SUITE


def unpack(suite, folder):
    folder.mkdir()
    for path in suite.glob("*.py*"):
        if not path.name.startswith(VENDORS):
            read = gzip.decompress if path.suffix == ".gz" else bytes
            (folder / path.name.removesuffix(".gz")).write_bytes(read(path.read_bytes()))


def run_suite(folder, patterns):
    """Runs under the device."""
    sys.path[:0] = [str(folder.parent), str(folder)]
    sys.argv[1:] = ["--dev", "anyrdma0"]
    importlib.import_module("args_parser").parser.parse_args()
    random.seed(int(os.environ.get("VERBS_TEST_SEED", "1")))
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*" for pattern in patterns] or None
    tests = loader.loadTestsFromModule(importlib.import_module("tests"))
    result = unittest.TextTestRunner(stream=sys.stdout).run(tests)

    for reason, count in Counter(reason for _, reason in result.skipped).most_common():
        print(f"{count:3} skipped: {reason}")
        for test in (test for test, why in result.skipped if why == reason):
            print(f"      {test.id().removeprefix('tests.')}")
    failed = len({test.id() for test, _ in result.failures + result.errors})
    passed = result.testsRun - failed - len(result.skipped)
    least = 1 if patterns else LEAST_PASSES
    if passed < least:
        print(f"at least {least} must pass")
    print(f"{passed} passed, {failed} failed, {len(result.skipped)} skipped")
    return 1 if failed or passed < least else 0


def main(arguments):
    if arguments[:1] == ["--unpacked"]:
        return run_suite(Path(arguments[1]), arguments[2:])
    if subprocess.run([sys.executable, "-c", "import pyverbs"], check=False).returncode:
        give_up(f"{PACKAGE} is not installed")
    suite = find_suite()
    with ExitStack() as stack:
        # An interface with an address, whatever this machine has.
        if hosts.enter_private_network():
            stack.enter_context(hosts.two_hosts())
        elif os.environ.get("ANYRDMA_LINK") == "wire":
            give_up("packets need a private network, which this user may not make")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "tests"
        unpack(suite, folder)
        return subprocess.call([harness.ANYRDMA, "run", "--", sys.executable, __file__,
                                "--unpacked", folder, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
