"""Short, unless `make soak` gives it a length. soak.h says what it does."""

import os

import clusters
import harness
from harness import ANYRDMA

SECONDS = int(os.environ.get("VERBS_TEST_SECONDS", 0))
SEED = os.environ.get("VERBS_TEST_SEED", 1)


class Soak(clusters.TestCase):
    def soak(self, options, *more):
        # The library would explain each of the many failures.
        result = self.call(ANYRDMA, "cluster", "run", "--hosts", 5, "--log", "off", *options, "--",
                           clusters.program("cluster-soak"), self.folder() / "board", SEED, SECONDS,
                           *more, timeout=SECONDS + 600)
        print(result.stdout)

    def test_local(self):
        self.soak([])

    def test_slow(self):
        self.soak(["--rate", "10G", "--latency", "20us"])

    def test_wire(self):
        self.soak(["--link", "wire"], "wire")


harness.main()
