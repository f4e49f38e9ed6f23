"""The seed of --chaos. What it does to programs is in tests/twins."""

import re
import shlex

import probing
from harness import ANYRDMA
from probing import MISTAKES

SHOW_SEED = ("sh", "-c", 'echo "$ANYRDMA_CHAOS" "$0"', "it's --chaos")


class Chaos(probing.TestCase):
    def test_the_printed_command_repeats_the_run(self):
        for command in (["run"], ["cluster", "run", "--hosts", 2]):
            first = self.call(ANYRDMA, *command, "--chaos", "--strict", "--", *SHOW_SEED)
            seed, again = re.fullmatch(r"anyrdma: chaos with seed (\d+); to repeat: anyrdma (.*)\n",
                                       first.stderr).groups()
            self.assertEqual(first.stdout, f"{seed} it's --chaos\n")

            second = self.call(ANYRDMA, *shlex.split(again))
            self.assertEqual((second.stdout, second.stderr), (first.stdout, first.stderr))

    def test_each_run_has_another_seed(self):
        seeds = {self.run_with(["--chaos"], *SHOW_SEED).stdout for _ in range(3)}
        self.assertGreater(len(seeds), 1)

    def test_the_variable_alone_tells_its_seed(self):
        said = self.run_with([], "env", "ANYRDMA_CHAOS=random", MISTAKES, "none").stderr
        self.assertRegex(said, r"\Aanyrdma\[\d+\]: chaos with seed (\d+); .*ANYRDMA_CHAOS=\1\n\Z")

    def test_off_and_bad_seeds(self):
        self.assertEqual(self.run_with(["--chaos=off"], MISTAKES, "none").stderr, "")
        for seed in ("-1", "1x", "99999999999999999999"):
            self.assertIn("expected a whole number, random or off",
                          self.run_with([f"--chaos={seed}"], "true", status=2).stderr)


if __name__ == "__main__":
    probing.main()
