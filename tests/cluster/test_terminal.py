"""A cluster under a person's hands, on a terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

import clusters
import harness
from harness import ANYRDMA


class Terminal(clusters.TestCase):
    def start(self, script):
        self.master, slave = os.openpty()
        self.addCleanup(os.close, self.master)
        home = self.folder()
        (home / "rc").write_text("PS1='<$(hostname)>'\n")
        shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "-c", script], stdin=slave, stdout=slave, stderr=slave,
            env=harness.environment(ANYRDMA=ANYRDMA, ENV=home / "rc", HOME=home))
        os.close(slave)
        self.addCleanup(shell.wait)
        self.addCleanup(shell.kill)
        self.unread = ""
        return shell

    def expect(self, text):
        """Returns what came before it."""
        deadline = time.monotonic() + 60
        while text not in self.unread:
            if not select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]:
                self.fail(f"no {text!r} in {self.unread!r}")
            self.unread += os.read(self.master, 4096).decode()
        before, self.unread = self.unread.split(text, 1)
        return before

    def type(self, keys, answer):
        os.write(self.master, keys.encode())
        return self.expect(answer)

    def start_shell(self):
        self.start('exec "$ANYRDMA" cluster run -- sh')
        self.expect("<node1>")

    def check_session(self, command):
        self.start_shell()
        modes = termios.tcgetattr(self.master)
        self.assertNotIn("job control", self.type(f"{command}\n", "<node2>"))
        self.type("sh -c 'echo $((6 * 7)) >/dev/tty; exec sleep 1000'\n", "42")
        self.type("\x03", "<node2>")
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 33, 99, 0, 0))
        self.type("until [ $(stty size | cut -d' ' -f2) = 99 ]; do :; done; stty size\n", "33 99")
        self.type("anyrdma cluster crash node2\n", "node2 has crashed")
        self.expect("<node1>")
        self.assertEqual(termios.tcgetattr(self.master), modes)

    def test_ssh_gives_a_shell_a_terminal_of_its_own(self):
        self.check_session("ssh node2")

    def test_and_so_does_exec_if_asked(self):
        self.check_session("anyrdma cluster exec -t node2 -- sh")

    def test_an_interrupted_ssh_leaves_the_keyboard_alone(self):
        self.start_shell()
        self.type("ssh node2 'echo $((6 * 7)); cat'\n", "42")
        self.type("\x03", "<node1>")
        self.type("while pgrep -x cat >/dev/null; do :; done; echo $((7 * 7))\n", "49")

    def test_exec_stops_and_goes_on_with_its_caller(self):
        self.start_shell()
        self.type("anyrdma cluster exec node2 sh -c 'echo $((6 * 7)); read x; echo $x$x'\n", "42")
        self.type("\x1a", "<node1>")
        self.type("until ps -C sh -o stat | grep -q ^T; do :; done; echo $((7 * 7))\n", "49")
        self.type("fg\n", "read x")
        self.type("ab\n", "abab")

    def test_an_interrupt_ends_the_script_even_with_the_first_host_paused(self):
        shell = self.start("""
            "$ANYRDMA" cluster run -- sh -c \
                'exec anyrdma cluster exec node2 -- sh -c "anyrdma cluster pause node1; echo paused
                                                           exec sleep 1000"'
            exit 7""")
        self.expect("paused")
        os.write(self.master, b"\x03")
        self.assertEqual(shell.wait(60), -2)

    def test_a_pause_goes_unseen_by_a_shell_with_jobs(self):
        self.assertEqual(self.lines("""
            exec 3< <(anyrdma cluster exec -t node2 -- bash --norc -ic 'sleep 1000; echo $?' 2>&1)
            until pgrep -x sleep >/dev/null; do :; done
            for n in {1..50}; do anyrdma cluster pause node2; anyrdma cluster resume node2; done
            pkill -x sleep; tail -n 1 <&3""", input=""), ["143"])

    def test_a_command_on_a_terminal_ends_with_the_reader_of_its_output(self):
        self.assertEqual(self.lines("""
            anyrdma cluster exec -t node2 -- yes | head -n 1
            ssh -tt node2 'trap "" HUP; yes & sleep 0.1' >/dev/null; echo $?""", input=""),
                         ["y", "0"])

    def test_a_script_gets_its_terminal_back(self):
        self.start('"$ANYRDMA" cluster run -- bash --norc; echo back$?; read -r x; echo "$x$x"')
        self.type("exit 3\n", "back3")
        self.type("ab\n", "abab")


harness.main()
