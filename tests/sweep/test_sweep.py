"""`anyrdma sweep` on subject.c: its results, its reports, and what it leaves behind."""

import json
import os
import pty
import resource
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import harness
from harness import ANYRDMA, BUILD

PLAIN = BUILD / "tests/sweep/sweep_subject_o0"
SUBJECT = BUILD / "tests/sweep/sweep_subject_o2"
CALLS = [
    ("open_device", "open_device"), ("alloc_pd", "open_device"), ("create_cq", "make_queues"),
    ("create_qp", "make_queues"), ("modify_qp", "connect_to_itself"),
    ("reg_mr", "register_memory"), ("post_recv", "send_message"), ("post_send", "send_message"),
    ("send", "send_message"), ("poll_cq", "complete"), ("post_send", "access_memory"),
    ("write", "access_memory"), ("read", "access_memory"), ("atomic", "access_memory"),
    ("destroy_qp", "clean_up"), ("dereg_mr", "clean_up"), ("destroy_cq", "clean_up"),
    ("dealloc_pd", "clean_up")]
# For the runs that are meant to use it up. The clean run must fit into it on a busy machine.
SHORT = ("--timeout", "3")
# The server ends only if the client has done well, and the script waits for it.
PAIR = 'rm -f "$DONE"; "$0" {} | (read -r line; "$0" handle && touch "$DONE")'


def shell(script, *words):
    return ("sh", "-c", script, SUBJECT, *words)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Sweep(harness.TestCase):
    def sweep(self, *command, options=(), **more):
        result = self.call(ANYRDMA, "sweep", "--json", *options, "--", *command, **more)
        self.assertEqual(result.stderr, "")
        return json.loads(result.stdout)["results"]

    def only(self, expected, *command, options=(), **more):
        """Fails the one registration."""
        status = int(expected in ("crashed", "hung"))
        results = self.sweep(*command, options=("--only", "reg_mr", *options), status=status,
                             **more)
        self.assertEqual([each["result"] for each in results], [expected], results)
        return results[0]

    def refusal(self, *words):
        result = self.call(ANYRDMA, "sweep", *words, status=2)
        self.assertEqual(result.stdout, "")
        return result.stderr

    def await_that(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_handled(self):
        lines = (harness.SOURCE / "tests/sweep/subject.c").read_text().splitlines()
        for program in (PLAIN, SUBJECT):
            results = self.sweep(program, "handle")
            # An optimiser may copy a call.
            found = [(each["kind"], each["function"]) for each in results]
            self.assertEqual(found if program == PLAIN else list(dict.fromkeys(found)), CALLS)
            for each in results:
                self.assertEqual((each["result"], each["source"]), ("handled", "subject.c"), each)
                is_request = each["kind"] in ("send", "write", "read", "atomic")
                self.assertIn("ibv_post_send" if is_request else f"ibv_{each['kind']}",
                              lines[each["line"] - 1])

    def test_crashed(self):
        folder = self.folder()
        most = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))
        found = self.only("crashed", *shell('echo "limit $(ulimit -c)"; "$0" crash'), cwd=folder)
        self.assertEqual(found["detail"], "'sweep_subject_o2 crash' died of SIGSEGV")
        self.assertRegex(found["output"], "(?s)^limit 0\n.*cannot register")
        self.assertEqual(list(folder.iterdir()), [])

    def test_crash_that_nobody_heeds(self):
        for command in (shell('"$0" abort 2>/dev/null; true'), shell('"$0" trace; true'),
                        shell('setsid "$0" trace | cat'),
                        ("python3", "-c", f"import os; os.system('exec {SUBJECT} abort')"),
                        shell('"$0" handle || sh -c \'kill -ABRT $$\'; true')):
            self.assertIn("died of SIGABRT", self.only("crashed", *command)["detail"])

    def test_sanitizer_report(self):
        self.need("cc")
        program = self.folder() / "checked"
        if self.call("cc", "-g", "-fsanitize=address", "-o", program,
                     harness.SOURCE / "tests/sweep/subject.c", "-libverbs", status=None).returncode:
            self.skipTest("the compiler has no AddressSanitizer")
        self.assertIn("AddressSanitizer: SEGV", self.only("crashed", program, "crash")["detail"])
        self.only("crashed", "sh", "-c", '"$0" crash 2>/dev/null; true', program)

    def test_ended_server_has_not_crashed(self):
        for name in ("TERM", "KILL"):
            script = f'mkfifo "$1/$$"; "$0" converse >"$1/$$" & read -r line <"$1/$$"; ' \
                     f'"$0" handle; kill -{name} $!; wait'
            self.only("handled", *shell(script, self.folder()), env={"DONE": "/nonexistent"})

    def test_server_that_never_ends_has_not_hung(self):
        script = 'mkfifo "$1/$$"; "$0" converse >"$1/$$" & read -r line <"$1/$$"; ' \
                 '"$0" handle && kill $!; wait'
        found = self.only("handled", *shell(script, self.folder()), env={"DONE": "/nonexistent"})
        self.assertIn("'sweep_subject_o2 converse' still waited", found["detail"])

    def test_hung(self):
        found = self.only("hung", SUBJECT, "hang", options=SHORT)
        self.assertIn("'sweep_subject_o2 hang' had not ended", found["detail"])

    def test_connected_peer_has_hung(self):
        found = self.only("hung", *shell(PAIR.format("converse")), options=SHORT,
                          env={"DONE": self.folder() / "done"})
        self.assertRegex(found["detail"], "^its peer 'sweep_subject_o2 converse' had not ended.*"
                                          "the struck process had exited with status 1$")

    def test_unconnected_peer_has_not_hung(self):
        found = self.only("handled", *shell(PAIR.format("listen")),
                          env={"DONE": self.folder() / "done"})
        self.assertIn("'sweep_subject_o2 listen' still waited for a connection", found["detail"])

    def test_leaked(self):
        self.assertEqual(self.only("leaked", SUBJECT, "leak")["detail"],
                         "'sweep_subject_o2 leak' exited with status 1 and left 1 QP, 1 CQ, 1 PD, "
                         "1 open device")
        self.only("handled", SUBJECT, "sloppy")

    def test_not_reached(self):
        self.only("not reached", *shell('mkdir "$1" && "$0" crash', self.folder() / "first"))

    def test_a_site_that_depends_on_timing_is_tried_again(self):
        runs = self.folder() / "runs"
        self.only("crashed", *shell('echo >>"$1"; case $(wc -l <"$1") in 1|4) "$0" crash;; esac',
                                    runs))

    def test_repeat_repeats(self):
        program = self.folder() / "a b:c;d[e%41+'\udcff\033"
        shutil.copy(PLAIN, program)
        found = self.only("crashed", program, "crash", "x\ny", options=("--strict", "--log=off"))
        self.assertIn(" --strict=fail ", found["repeat"])
        self.assertNotIn("\033", found["repeat"])
        again = self.call("bash", "-c", f"ulimit -c 0; exec {found['repeat']}",
                          status=-signal.SIGSEGV)
        self.assertEqual(again.stderr, "cannot register\n")

    def test_site_is_the_caller_of_a_wrapper(self):
        results = self.sweep(PLAIN, "handle", options=("--only", "ibv_post_send"))
        said = [self.call("sh", "-c", each["repeat"], status=1).stderr for each in results]
        self.assertEqual([("cannot send" in text, "cannot post" in text) for text in said],
                         [(True, False), (False, True)])

    def test_stripped(self):
        self.need("strip")
        for original in (SUBJECT, PLAIN)[:2 if os.uname().machine == "x86_64" else 1]:
            program = self.folder() / original.name
            self.call("strip", "-o", program, original)
            options = ("--only", "reg_mr,post_send")
            results = self.sweep(program, "crash", options=options, status=1)
            self.assertEqual([(each["function"], each["result"]) for each in results],
                             [(None, "crashed"), (None, "handled"), (None, "handled")])
            self.assertEqual([each["site"] for each in results],
                             [each["site"] for each in self.sweep(original, options=options)])

    def test_one_process_is_struck(self):
        same = self.only("leaked", *shell('"$0" leak & "$0" leak; wait'))
        self.assertEqual(same["output"].count("cannot register"), 1)
        # Whichever comes first in a later run, the same one is struck.
        script = 'if mkdir "$1"; then "$0" leak; "$0" crash; else "$0" crash; "$0" leak; fi'
        self.assertIn(":arg=leak:",
                      self.only("leaked", *shell(script, self.folder() / "first"))["fault"])
        # A word that changes from run to run cannot name it.
        self.only("leaked", *shell('"$0" leak "a$$"; "$0" leak "b$$"'))

    def test_reports_with_odd_text(self):
        junit = self.folder() / "a%20b.xml"
        script = ('head -c 1000000 /dev/zero | tr "\\0" x; '
                  r'printf "\n<&]]>\0\033[2J\377\302\233\357\277\277\355\240\200 gr\303\274n\n"; '
                  '"$0" crash')
        tamed = r"<&]]>\x00\x1b[2J\xff\xc2\x9b\xef\xbf\xbf\xed\xa0\x80 grün"
        found = self.only("crashed", *shell(script), encoding="utf-8")
        self.assertIn(tamed, found["output"])
        self.assertLess(len(found["output"]), 20000)

        text = self.call(ANYRDMA, "sweep", "--only", "register_*", "--only", "alloc_pd", "--junit",
                         junit, "--", *shell(script), status=1, encoding="utf-8").stdout
        self.assertIn(f"    | {tamed}\n", text)
        self.assertRegex(text, r"\ncrashed +reg_mr in register_memory at subject\.c:\d+ ")
        self.assertIn(f"    repeat: {found['repeat']}\n", text)
        self.assertTrue(text.endswith(
            "2 faults: 1 handled, 1 crashed, 0 hung, 0 leaked, 0 not reached\n"), text[-200:])

        suite, = ElementTree.parse(junit).getroot()
        self.assertEqual((suite.get("tests"), suite.get("failures")), ("2", "1"))
        self.assertEqual([case.find("failure") is None for case in suite], [True, False])
        self.assertIn(tamed, suite[1].findtext("failure"))
        self.assertIn(found["repeat"], suite[1].findtext("failure"))

    def test_refusals(self):
        self.assertRegex(self.refusal("sh", "-c", "echo oh no; exit 3"),
                         r"\| oh no\n.*exit status was 3")
        self.assertIn("called no verb", self.refusal("true"))
        self.assertIn("cannot run 'no such'", self.refusal("no such"))
        self.assertIn("had not ended", self.refusal("--timeout", "100ms", "sleep", "100"))
        self.assertIn("SIGSEGV", self.refusal("--fault", "reg_mr", *shell('"$0" crash; true')))
        self.assertRegex(self.refusal("--only", "reg_mr,create_ah", SUBJECT),
                         "'create_ah' matches nothing.* reg_mr")
        self.assertIn("no command", self.refusal())
        self.assertIn("cannot write", self.refusal("--junit", "/nonexistent/a.xml", SUBJECT))
        self.assertIn("--timeout", self.refusal("--timeout", "soon", SUBJECT))
        for spec in ("reg_mr:site=a", "reg_mr:site=+0x1", "reg_mr:site=a+b", "reg_mr:site=a%4+0x1",
                     "reg_mr:arg=%00", "send:site=a+0x1"):
            said = self.call(ANYRDMA, "run", "--fault", spec, "true", status=2).stderr
            self.assertRegex(said, "invalid value|no setting 'site'")

    def test_input_is_left_alone(self):
        sweep = shlex.join(map(str, (ANYRDMA, "sweep", "--only=reg_mr", *shell('cat; "$0"'))))
        self.assertEqual(self.call("sh", "-c", f"{sweep} >/dev/null && cat", input="mine").stdout,
                         "mine")

    def test_nothing_is_left(self):
        daemon = 'setsid sh -c \'trap "" TERM; sleep 100 & echo $! >>"$0"\' "$1"; '
        pids = self.folder() / "pids"
        self.only("handled", *shell(daemon + '"$0"', pids))
        self.assertEqual([is_running(pid) for pid in pids.read_text().split()], [False, False])

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            pids.write_text("")
            with subprocess.Popen([ANYRDMA, "sweep", *shell(daemon + "sleep 100", pids)],
                                  env=harness.environment(), start_new_session=True,
                                  preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
                                  ) as sweep:
                try:
                    self.await_that(pids.read_text)
                finally:
                    os.killpg(sweep.pid, number)
                self.assertEqual(sweep.wait(60), -number)
            if number == signal.SIGKILL:
                self.await_that(lambda: not is_running(int(pids.read_text())))
            self.assertFalse(is_running(int(pids.read_text())))

    def test_progress_on_a_terminal(self):
        master, slave = pty.openpty()
        self.addCleanup(os.close, master)
        self.addCleanup(os.close, slave)
        result = subprocess.run([ANYRDMA, "sweep", "--only=reg_mr", "--json", SUBJECT], check=True,
                                env=harness.environment(), stdout=subprocess.PIPE, stderr=slave,
                                timeout=100)
        self.assertEqual(json.loads(result.stdout)["totals"]["handled"], 1)
        os.write(slave, b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += os.read(master, 4096)
        self.assertRegex(shown, rb"\[1/1\] reg_mr in register_memory.*\r\033\[KEND")


if __name__ == "__main__":
    harness.main()
