"""The config file and the flags, as `anyrdma proxy --check` shows them."""

import itertools
import subprocess
from itertools import takewhile

import harness
from harness import ANYRDMA, SOURCE

PLAIN = """[proxy]
socket = ./a b.sock
users = 0, 7
affinity = off
ring-size = 65536
log = debug
background = yes
"""


class Config(harness.TestCase):
    def check(self, text, *flags, status=0):
        self.file = self.folder() / "proxy.conf"
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = self.call(ANYRDMA, "proxy", "--config", self.file, "--check", *flags,
                           status=status, cwd=self.file.parent, errors="surrogateescape")
        return result.stdout + result.stderr

    def test_as_people_type_it(self):
        expected = self.check(PLAIN)
        for line in ("socket = ./a b.sock", "users = 0, 7", "ring-size = 64K", "background = yes"):
            self.assertIn(f"{line}\n", expected)
        changes = [("\n", "\r\n"), ("\n", "\r"), ("[", "\ufeff["), ("\n", " \t\n\n  "), (" = ", "="),
                   (" = ", ": "), ("\n", " # why\n"), ("\n", "\t; why\n; more\n"), ("[proxy]", ""),
                   ("[proxy]", "[ Proxy ]"), (" ", "\u00a0"),
                   ("ring-size", "RING_SIZE"), ("debug", "Debug"),
                   ("off", "OFF"), ("yes\n", "on"), ("yes", "1"), ("yes", "True"), ("65536", "64K"),
                   ("65536", "64 KiB"), ("65536", "64kb"), ("0, 7", "root 7,"),
                   ("./a b.sock", '"./a b.sock"'), ("[", f"#{'-' * 500}\n[")]
        for old, new in changes:
            with self.subTest(new):
                self.assertEqual(self.check(PLAIN.replace(old, new)), expected)
        self.assertEqual(self.check(expected), expected)

    def test_encodings(self):
        text = "# Gr\u00f6\u00dfe\n" + PLAIN.replace("a b", "\u00e9")
        expected = self.check(text)
        self.assertIn("socket = ./\u00e9.sock\n", expected)
        windows = "\ufeff" + text.replace("\n", "\r\n")
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            self.assertEqual(self.check(windows.encode(encoding)), expected, encoding)
        for middle, rest in itertools.product((b"max-qps = 9\n", b"max-qps =  9\n"), ("", "#\r\n")):
            mixed = windows.encode("utf-16-le") + middle + rest.encode("utf-16-le")
            self.assertIn("save it as UTF-8", self.check(mixed, status=2))
        # A path is bytes, so one in Latin-1 stays as it is.
        self.assertEqual(self.check(text.encode("latin-1")), expected.replace("\u00e9", "\udce9"))

    def test_pipes_and_the_size_limit(self):
        piped = self.call(ANYRDMA, "proxy", "--check", "--config", "/dev/stdin", input=PLAIN,
                          cwd=self.folder())
        self.assertEqual(piped.stdout, self.check(PLAIN))
        self.assertEqual(self.check(PLAIN.rjust(1 << 20, "\n")), piped.stdout)
        self.assertIn("limit of 1 MiB", self.check(PLAIN.rjust((1 << 20) + 1, "\n"), status=2))
        endless = self.call("sh", "-c", 'yes "# more" | "$0" proxy --check --config /dev/stdin',
                            ANYRDMA, status=2)
        self.assertIn("limit of 1 MiB", endless.stderr)

    def test_unwritable_paths(self):
        for flag, path, message in (
                ("--log-file", "absent/log", "cannot open absent/log: No such file"),
                ("--log-file", ".", "cannot open .: Is a directory"),
                ("--socket", "absent/s", "cannot listen on absent/s: No such file"),
                ("--socket", "proxy.conf", "it exists, and is not a socket")):
            self.assertIn(message, self.check(PLAIN, flag, path, status=2))
            self.assertIn(path, self.call(ANYRDMA, "proxy", "--socket", "s", flag, path, status=1,
                                          cwd=self.file.parent).stderr)
        self.check(PLAIN, "--log-file", "log")
        self.assertEqual(list(self.file.parent.iterdir()), [self.file])

    def test_says_how_many_clients_fit(self):
        message = "max-memory holds the rings of only 256 clients; max-clients is 257\n"
        self.assertNotIn("only", self.check("socket = s\nmax-clients = 256"))
        self.assertIn(f"# {message}", self.check("socket = s\nmax-clients = 257"))
        proxy = [ANYRDMA, "proxy", "--config", self.file]
        with subprocess.Popen(["timeout", "60", *proxy], cwd=self.file.parent, text=True,
                              env=harness.environment(), stderr=subprocess.PIPE) as process:
            said = "".join(takewhile(lambda line: "listening on" not in line, process.stderr))
            process.terminate()
        self.assertIn(message, said)

    def test_mistakes_name_the_file_the_line_and_the_choices(self):
        for line, message in (
                ("max-client = 3", "unknown key 'max-client'; expected socket, socket-mode, users"),
                ("log = loud", "invalid value 'loud' for log; expected off|error|warning|info"),
                ("background = maybe", "expected yes, no, on, off"),
                ("max-clients = 0", "expected a whole number from 1 to 1000"),
                ("max-clients = -1", "invalid value"),
                ("max-memory = 99999999999T", "invalid value"),
                ("max-memory = 1.5G", "invalid value"),
                ("ring-size = 100K", "a power of two"),
                ("affinity = 3-1", "a list of CPUs such as 0-3,8-11"),
                ("users = no-such-user", "users that exist"),
                ("socket-mode = 999", "octal"),
                ("socket = /b", "socket was already given in line 1"),
                ("verbose", "expected KEY = VALUE"),
                ("\0", "not plain text")):
            with self.subTest(line):
                said = self.check(f"socket = a\n\n{line}\nspin-us = 1\n", status=2)
                self.assertIn(f"{self.file}:3: ", said)
                self.assertIn(message, said)
        self.assertIn("unknown section [other]", self.check("[other]\nsocket = a", status=2))
        self.assertIn("no socket is given", self.check("", status=2))
        self.assertIn("max-memory is less", self.check("socket = a\nmax-memory = 1M", status=2))

    def test_flags_override_the_file(self):
        said = self.check(PLAIN, "--ring-size", "1M", "--background=no")
        self.assertIn("ring-size = 1M\n", said)
        self.assertIn("background = no\n", said)
        self.assertIn("log = debug\n", said)
        self.assertIn("unknown option '--rings'", self.check(PLAIN, "--rings", status=2))
        self.assertIn("--log needs a value", self.check(PLAIN, "--log", status=2))

    def test_the_example_and_the_manual_have_every_key(self):
        example = (SOURCE / "packaging/proxy.conf").read_text()
        manual = (SOURCE / "docs/proxy.md").read_text()
        for line in self.check(example, "--socket", "here").splitlines():
            if not line.startswith("#"):
                self.assertRegex(example, rf"(?m)^#?{line.split()[0]} =")
                self.assertIn(f"| `{line.split()[0]}` |", manual)


harness.main()
