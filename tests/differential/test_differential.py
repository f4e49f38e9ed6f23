"""Seeded episodes of calls, on anyrdma and on Soft-RoCE. Their traces must be the same.

VERBS_TEST_SEED is the first episode, and VERBS_TEST_EPISODES how many of each kind are run.
"""

import os
import re
from collections import Counter
from contextlib import ExitStack

import guest
import harness
from differences import DIFFERENCES, FIELDS, Step, contrast, reconcile
from harness import ANYRDMA, BUILD
from hosts import Process, enter_private_network

PROGRAM = BUILD / "bin/trace_calls"
FIRST = int(os.environ.get("VERBS_TEST_SEED", "1"))
COUNT = int(os.environ.get("VERBS_TEST_EPISODES", "200"))
BATCH = 25  # episodes in one command, which the guest gives a limited time


def episodes(trace: str) -> dict[int, list[Step]]:
    parts = re.split(r"^episode (\d+)\n", trace, flags=re.MULTILINE)
    return {int(seed): [dict(zip(FIELDS, line.split("\t"), strict=True))
                        for line in text.splitlines()]
            for seed, text in zip(parts[1::2], parts[2::2], strict=True)}


class Differential(harness.TestCase):
    def setUp(self) -> None:
        self.counts: Counter[str] = Counter()
        self.unexplained: list[str] = []

    def compare(self, seed: int, ours: list[Step], theirs: list[Step]) -> None:
        """Up to the first difference after which the two devices are in different states."""
        for number, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            text = contrast(mine, other)
            applied, rest = reconcile(mine, other)
            if rest:
                history = "".join(f"\n    {' | '.join(step.values())}" for step in ours[:number])
                self.unexplained.append(f"episode {seed}: {text}\n  after:{history}")
                return
            self.counts.update([known.name for known in applied] or ["steps that agree"])
            if any(known.ends_episode for known in applied):
                return

    def check(self, kind: str, *links: tuple[str, ...]) -> None:
        if reason := guest.unavailable() if PRIVATE else "this user cannot make network namespaces":
            self.skipTest(reason)
        with ExitStack() as stack:
            here, there = stack.enter_context(guest.soft_roce())
            for first in range(FIRST, FIRST + COUNT, BATCH):
                seeds = (first, min(BATCH, FIRST + COUNT - first))
                reference = stack.enter_context(Process(
                    [*there.enter, "env", "VERBS_TEST_DEVICE=rxe0", PROGRAM, kind, there.address,
                     *seeds]))
                traces = [self.call(ANYRDMA, "run", "--log", "off", *link, "--", PROGRAM, kind,
                                    here.address, *seeds, timeout=300).stdout for link in links]
                theirs = episodes(reference.finish(300))
                for trace in traces:
                    for seed, ours in episodes(trace).items():
                        self.compare(seed, ours, theirs[seed])
        for name, count in self.counts.most_common():
            print(f"{count:6} {name}")
        if self.unexplained:
            self.fail("differences, as OURS / THEIRS:\n" + "\n".join(self.unexplained))
        self.assertGreater(self.counts["steps that agree"], 10 * COUNT * len(links))

    def test_verbs(self) -> None:
        self.check("verbs", (), ("--link", "wire"))

    def test_rdma_cm(self) -> None:
        self.check("cm", (), ("--link", "wire"))

    def test_each_difference_is_in_the_docs(self) -> None:
        docs = (harness.SOURCE / "docs/soft-roce.md").read_text()
        for known in DIFFERENCES:
            self.assertIn(f"| {known.name} |", docs)


PRIVATE = enter_private_network()
harness.main()
