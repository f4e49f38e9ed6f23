"""`anyrdma top` under a person's hands, on an emulated terminal."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time

import pyte

import harness
import probing
import watched
from harness import ANYRDMA
from watched import silenced

TOP = (ANYRDMA, "top", "--interval", "0.1")
UP, DOWN, RIGHT = "\033[A", "\033[B", "\033[C"
PAGE_UP, PAGE_DOWN, END = "\033[5~", "\033[6~", "\033[4~"


class Top(watched.TestCase):
    def open(self, *command, keyboard=True):
        self.master, self.slave = os.openpty()
        self.addCleanup(os.close, self.master)
        self.addCleanup(os.close, self.slave)
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)
        self.resize(24, 80)
        self.modes = termios.tcgetattr(self.master)
        script = 'exec "$@"' if keyboard else 'exec "$@" </dev/null'
        child = subprocess.Popen(
            ["setsid", "--ctty", "sh", "-c", script, "sh", *map(str, command)],
            stdin=self.slave, stdout=self.slave, stderr=self.slave, cwd=self.folder(),
            env=harness.environment(TERM="linux", LINES=50, PS1="ready>"))
        self.addCleanup(child.wait)
        self.addCleanup(child.kill)
        return child

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def shown(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def until(self, is_ready, meanwhile=lambda: None):
        deadline = time.monotonic() + 30
        while not is_ready():
            self.assertLess(time.monotonic(), deadline, self.shown())
            meanwhile()
            if select.select([self.master], [], [], 0.02)[0]:
                self.stream.feed(os.read(self.master, 65536))

    def expect(self, pattern, keys="", meanwhile=lambda: None):
        os.write(self.master, keys.encode())
        self.until(lambda: re.search(pattern, self.shown(), re.S), meanwhile)

    def expect_restored(self):
        self.until(lambda: not self.screen.cursor.hidden)
        self.assertEqual(termios.tcgetattr(self.master), self.modes)

    def test_it_fits_and_shows_the_rates_of_a_target(self):
        initiator, target = self.pair("shared")
        number = int(initiator.address.split()[0])
        top = self.open(*TOP)
        self.expect(rf"{target.pid} target: sent 0/s \(0 bytes/s\) on anyrdma0\n"
                    r"[^\n]*served [1-9]\S* bytes/s\n"
                    rf".* RTS +0/128 +0/512 +0 +0 +[1-9]\S* - +{number:#08x}\n"
                    rf" +to {initiator.pid} initiator at ::ffff:127.0.0.1\n.*serVed$",
                    meanwhile=lambda: initiator.order("write 100 4096"))
        self.expect(r"target: [^\n]*\n[^\n]*served 0 bytes/s\n")
        os.write(self.master, b"q")
        self.assertEqual(top.wait(30), 0)
        self.expect_restored()

    def test_it_scrolls_and_follows_resizes(self):
        first, *_, last = sorted(self.end().pid for _ in range(5))
        self.open(*TOP)
        self.expect(rf"^{first} end.* 1-23/34 ")
        self.expect(r"^  received.* 2-24/34 ", DOWN)
        self.expect(rf"{last} end.* 12-34/34 ", PAGE_DOWN)
        self.expect(" 11-33/34 ", UP)
        self.expect(rf"^{first} end.* 1-23/34 ", PAGE_UP)
        self.resize(10, 40)
        self.expect(" 1-9/34 ")
        self.expect(r"^[^\n]*\n[^\n]*\n: 0 errors", RIGHT + "p")
        self.expect(" 26-34/34 ", END)
        self.resize(40, 100)
        self.expect(rf"^{first} end.* 1-34/34 ")

    def test_it_sorts(self):
        initiator, target = self.pair()
        first = min(end.pid for end in (initiator, target, self.end("b"), self.end("a")))
        self.open(*TOP)
        self.expect(r"^\d+ a: .*\[Name\]", "n")
        for key, name in (("v", "target"), ("s", "initiator")):
            self.expect(rf"^\d+ {name}: ", key, lambda: initiator.order("write 10 100"))
        self.expect(rf"^{first} .*\[Pid\]", "p")

    def test_wide_characters_are_cut_whole(self):
        end = self.end("日本語")
        self.open(*TOP)
        self.expect(f"^{end.pid} 日本語: sent")
        self.resize(24, len(f"{end.pid} ") + 5)
        self.expect(f"^{end.pid} 日本\n  rec")

    def test_it_goes_on_beside_processes_that_do_not_answer(self):
        stopped, silent, running = sorted((self.end() for _ in range(3)), key=lambda end: end.pid)
        self.open(*TOP, keyboard=False)
        self.expect(f"{running.pid} end: sent")
        stopped.stop()
        with silenced(silent.pid):
            self.call(ANYRDMA, "inject", running.pid, "port_down")
            self.expect("end: it is stopped.*end: it does not answer.*port down")
        stopped.resume()
        self.expect(3 * "end: sent 0/s.*")
        self.resize(5, 80)
        self.expect(" 1-4/20 ")

    def test_signals_restore_the_terminal(self):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            top = self.open(*TOP)
            self.expect("No process.*Quit")
            self.assertNotEqual(termios.tcgetattr(self.master), self.modes)
            top.send_signal(number)
            self.assertEqual(top.wait(30), -number)
            self.expect_restored()

    def test_a_suspend_restores_the_terminal(self):
        self.open("sh", "-i")
        self.expect("ready>")
        self.expect("Quit", f"'{ANYRDMA}' top\n")
        self.expect("Stopped.*ready>", "\x1a")
        self.expect_restored()
        os.write(self.master, b"fg\n")
        self.until(lambda: self.screen.cursor.hidden)
        self.expect(r"\[Name\]", "n")
        os.write(self.master, b"q")
        self.expect_restored()

    def test_the_last_of_a_count_stays(self):
        self.end()
        self.assertEqual(self.open(*TOP, "--count", 1).wait(30), 0)
        self.expect("end: sent 0/s")
        self.expect_restored()


if __name__ == "__main__":
    probing.main()
