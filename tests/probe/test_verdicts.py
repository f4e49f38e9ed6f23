"""Nothing passes silently: not a finding, whatever becomes of its process, nor an idle fault."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import probing
from harness import ANYRDMA, BUILD
from probing import MISTAKES, faults

IGNORING = ("sh", "-c", '"$@"; true', "sh")
NOBODY = 65534


class Findings(probing.TestCase):
    def setUp(self):
        self.home = self.folder()
        self.log = self.home / "log"

    def fails(self, *command, anyrdma=ANYRDMA, status=86):
        """Either half of the recipe in docs/ci.md is enough."""
        self.log.unlink(missing_ok=True)
        self.call(anyrdma, "run", "--strict", "--log-file", self.log, "--", *command, status=status)
        self.assertIn("strict: buffer:", self.log.read_text())

    def test_exit_without_handlers(self):
        self.fails(MISTAKES, "buffer_and_exit_at_once")

    def test_a_harness_that_ignores_its_child(self):
        for mistake in ("buffer", "buffer_and_exit_at_once", "buffer_and_be_killed"):
            self.fails(*IGNORING, MISTAKES, mistake)
        self.fails(*IGNORING, ANYRDMA, "run", "--", MISTAKES, "buffer")
        self.fails(*IGNORING, ANYRDMA, "run", *faults("resize_cq"), "--", MISTAKES, "buffer")
        self.fails(sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])",
                   MISTAKES, "buffer")

    def test_another_status_stays(self):
        self.fails("sh", "-c", '"$@"; exit 3', "sh", MISTAKES, "buffer", status=3)
        self.run_with(["--strict=warn"], *IGNORING, MISTAKES, "buffer")
        self.assertEqual(self.run_with(["--strict"], *IGNORING, MISTAKES, "none").stderr, "")

    def test_a_server_that_is_ended_with_its_cluster(self):
        said = self.call(ANYRDMA, "cluster", "run", "--hosts", 2, "--strict", "--", *IGNORING,
                         "ssh", "node2", MISTAKES, "buffer_and_be_killed", status=86).stderr
        self.assertIn("1 finding in the processes of this run", said)

    def test_a_change_of_user(self):
        maps = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
        if os.geteuid() or not any(int(at) <= NOBODY < int(at) + int(n) for at, _, n in maps):
            self.skipTest("there is no other user to become")
        self.home.chmod(0o755)
        for name in ("bin/anyrdma", "bin/probe_mistakes", "lib/libanyrdma-preload.so"):
            (self.home / name).parent.mkdir(mode=0o755, exist_ok=True)
            shutil.copy(BUILD / name, self.home / name)
        mistakes = self.home / "bin/probe_mistakes"
        for command in ((mistakes, "buffer_as_nobody"),
                        ("setpriv", f"--reuid={NOBODY}", mistakes, "buffer")):
            self.fails(*IGNORING, *command, anyrdma=self.home / "bin/anyrdma")

    def on_small_disk(self, script, status):
        return self.call("unshare", "-m", "sh", "-c", f"""
            mount -t tmpfs -o size=128k none "$1" && cd "$1" || exit
            export A="$2" M="$3"; {script}""", "sh", self.home, ANYRDMA, MISTAKES, status=status)

    def test_a_disk_that_fills_up(self):
        """Other lines must not take the room that is kept for findings."""
        result = self.on_small_disk("""
            "$A" run --strict --log debug --log-file log -- sh -c '
                cat /dev/zero >fill; for i in 1 2 3 4 5 6; do "$M" many_refusals; done
                "$M" buffer; true'
            echo "status $?"; cat log""", 0)
        self.assertIn("status 86", result.stdout)
        self.assertIn("strict: buffer:", result.stdout)
        self.assertIn("a CQ cannot have", result.stderr)

    def test_a_disk_that_is_full_already(self):
        said = self.on_small_disk('cat /dev/zero >fill; "$A" run --strict --log-file log true', 2)
        self.assertIn("cannot reserve room for findings in", said.stderr)


class Faults(probing.TestCase):
    def test_a_fault_that_never_struck_is_reported(self):
        said = self.run_with(faults("reg_mr:nth=9"), MISTAKES, "none").stderr
        self.assertRegex(said, r"\Aanyrdma\[\d+\]: fault: reg_mr:nth=9 never struck: it had 1 ")

    def test_a_required_one_fails_the_run(self):
        required = faults("reg_mr:nth=9:required")
        for command in ((MISTAKES, "none"), ("true",), (MISTAKES, "send_and_leave")):
            self.assertIn("never struck", self.run_with(required, *command, status=86).stderr)
        self.run_with(required, "sh", "-c", "exit 3", status=3)
        self.run_with(required, "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
        self.run_with(required, "/missing", status=127)
        self.assertIn("invalid value 'no' for required",
                      self.run_with(faults("drop:required=no"), "true", status=2).stderr)

    def test_a_required_one_that_only_the_variable_has(self):
        self.run_with([], "env", "ANYRDMA_FAULT=qp_fatal:after=900s:required", MISTAKES, "none",
                      status=86)

    def test_a_strike_in_any_process_is_enough(self):
        counters = self.folder() / "counters"
        said = self.run_with([*faults("delay:every=50:required"), "--counters-file", counters],
                             "sh", "-c", '"$1" busy 2>&-; "$1" none; "$1" none', "sh", MISTAKES)
        self.assertRegex(said.stderr, r"\Aanyrdma\[\d+\]: fault: delay:\S+ struck 8 times\n\Z")
        self.assertEqual([json.loads(line)["counters"]["fault_strikes"]
                          for line in counters.read_text().splitlines()], [0, 4, 4])

    def test_signals_reach_the_program_of_a_required_fault(self):
        process = self.start(faults("drop:required"), "sh", "-c",
                             "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done")
        process.wait_until(lambda: "ready" in process.output)
        os.kill(process.pid, signal.SIGTERM)
        process.wait_until(lambda: process.status is not None)
        self.assertEqual(process.status, 7)


if __name__ == "__main__":
    probing.main()
