"""--chaos and --strict expose each faulty program, and find no fault with its mended twin."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import harness
import hosts
from harness import ANYRDMA, BUILD
from programs import PROGRAMS

TWINS = BUILD / "tests/twins-test"
AT_ONCE = 8  # the runs mostly sleep
WITH_SYMPTOM = [program for program in PROGRAMS if program.symptom]
FEW_SEEDS = range(1, 6)
SEED_LINE = re.compile(r"^anyrdma: chaos with seed .*\n", re.MULTILINE)


@dataclass(frozen=True)
class Place:
    """What comes before the options, and between them and the program."""
    before: tuple
    after: tuple = ("--",)


ONE_HOST = Place((ANYRDMA, "run"))
# Alone on its host: as neighbours on the UDP port come and go, UC and UD can lose a packet.
WIRE = Place(("unshare", "-Urn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh",
              ANYRDMA, "run", "--link", "wire"))
# The server enters node2 by itself, for which it needs to be root in the cluster.
TWO_HOSTS = Place((*(("unshare", "-Ur") if os.geteuid() else ()), ANYRDMA, "cluster", "run"),
                  ("--", "env", "TWINS_SERVER=10.91.0.2", BUILD / "tests/on-two-hosts"))


def each(function, items):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(function, items))


def is_named(program, output):
    """Whether a finding of the program's check has the faulty function in one of its stacks."""
    findings = re.findall(rf"strict: {program.check}: .*\n((?:anyrdma\S*   .*\n)+)", output)
    frame = rf"#\d+ {program.function or program.name}\b"
    return any(re.search(frame, stacks) for stacks in findings)


class Twins(harness.TestCase):
    """Each trial returns "" if it went as it should, and otherwise what happened."""

    def trial(self, place, options, program, form, is_right):
        result = self.call(*place.before, *options, *place.after, TWINS, program.name, form,
                           status=None)
        output = SEED_LINE.sub("", result.stdout + result.stderr)
        if is_right(result.returncode, output):
            return ""
        return f"{program.name} {form} {' '.join(options)}: status {result.returncode}\n{output}"

    def luck(self, place, program, _seed):
        return self.trial(place, [], program, "faulty", lambda status, _: status == 0)

    def chaos(self, place, program, seed):
        return self.trial(place, [f"--chaos={seed}"], program, "faulty",
                          lambda status, output: status and program.symptom in output)

    def strict(self, place, program, _seed):
        return self.trial(place, ["--strict"], program, "faulty",
                          lambda status, output: status and is_named(program, output))

    def both(self, place, program, seed):
        # A message that waits too long for its receive is dropped. Then no grace is left to name.
        may_go_unnamed = program.check in ("", "late-receive")

        def is_exposed(status, output):
            has_symptom = program.symptom and program.symptom in output
            return status and (is_named(program, output) or (may_go_unnamed and has_symptom))
        return self.trial(place, [f"--chaos={seed}", "--strict"], program, "faulty", is_exposed)

    def twin(self, place, program, seed):
        return self.trial(place, [f"--chaos={seed}", "--strict"], program, "mended",
                          lambda status, output: status == 0 and not output)

    def twin_in_chaos(self, place, program, seed):
        return self.trial(place, [f"--chaos={seed}"], program, "mended",
                          lambda status, output: status == 0 and not output)

    def assert_none(self, problems):
        self.assertTrue(problems, "nothing ran")
        if any(problems):
            self.fail("\n" + "\n".join(filter(None, problems)))

    def for_some_seed(self, trial, place, programs, seeds=FEW_SEEDS):
        def search(program):
            problems = []
            for seed in seeds:
                problems.append(trial(place, program, seed))
                if not problems[-1]:
                    return ""
            return "".join(problems)
        self.assert_none(each(search, programs))

    def for_every_seed(self, trial, place, programs, seeds):
        self.assert_none(each(lambda run: trial(place, *run),
                              [(program, seed) for seed in seeds for program in programs]))

    def count(self, trial, place, programs, seeds, least):
        """Prints for how many seeds each went as it should."""
        problems = each(lambda run: trial(place, *run),
                        [(program, seed) for seed in seeds for program in programs])
        too_few = []
        for index, program in enumerate(programs):
            own = problems[index::len(programs)]
            print(f"{program.name:30}{trial.__name__:8}{own.count(''):4} of {len(own)}", flush=True)
            too_few.append("".join(own) if own.count("") < least else "")
        self.assert_none(too_few)

    def test_the_table_has_every_program(self):
        self.assertEqual(self.call(TWINS, "--list").stdout.split(),
                         [program.name for program in PROGRAMS])
        self.assertTrue(all(program.symptom or program.check for program in PROGRAMS))

    def test_faulty_programs_can_be_lucky(self):
        """Otherwise their failures would say nothing about the options."""
        self.for_some_seed(self.luck, ONE_HOST, PROGRAMS, range(30))

    def test_chaos_exposes(self):
        self.for_some_seed(self.chaos, ONE_HOST, WITH_SYMPTOM)

    def test_strict_names(self):
        """A CQ has more room than was asked for, except in chaos."""
        programs = [program for program in PROGRAMS if program.check not in ("", "cq-size")]
        self.for_some_seed(self.strict, ONE_HOST, programs)

    def test_both_expose(self):
        self.for_some_seed(self.both, ONE_HOST, PROGRAMS)

    def test_twins_pass(self):
        self.for_every_seed(self.twin, ONE_HOST, PROGRAMS, (1, 2))
        self.for_every_seed(self.twin_in_chaos, ONE_HOST, PROGRAMS, (3,))

    def test_on_the_wire(self):
        self.need_namespaces()
        self.for_some_seed(self.both, WIRE, PROGRAMS)
        self.for_every_seed(self.twin, WIRE, PROGRAMS, (4,))

    def test_on_two_hosts(self):
        self.need_namespaces()
        self.for_some_seed(self.both, TWO_HOSTS, PROGRAMS[::2])
        self.for_every_seed(self.twin, TWO_HOSTS, PROGRAMS, (5,))

    def test_nine_seeds_of_ten_expose_long(self):
        self.count(self.both, ONE_HOST, PROGRAMS, range(1, 11), 9)

    def test_nine_seeds_of_ten_expose_without_strict_long(self):
        self.count(self.chaos, ONE_HOST, WITH_SYMPTOM, range(1, 11), 9)

    def test_twins_pass_a_hundred_seeds_long(self):
        self.count(self.twin, ONE_HOST, PROGRAMS, range(1, 101), 100)


if __name__ == "__main__":
    if not hosts.enter_private_network():
        print("this user may not create namespaces")
        sys.exit(77)
    harness.main()
