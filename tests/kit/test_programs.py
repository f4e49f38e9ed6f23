"""`anyrdma perf` and the examples, as users run them. Everything listens on 127.0.0.1 alone."""

import json
import os
import pty
import random
import re
import resource
import signal
import socket
import statistics
import subprocess
from contextlib import suppress

import harness
from harness import ANYRDMA, BUILD
from hosts import Process

LOOPBACK = "127.0.0.1"
OPERATIONS = ("send", "write", "read", "atomic", "channel")
TESTS = [f"{operation}-{kind}" for operation in OPERATIONS for kind in ("lat", "bw")]
WAYS = ({}, {"ANYRDMA_ZEROCOPY": "off", "ANYRDMA_PROCESS_VM": "off"})


class Programs(harness.TestCase):
    def perf(self, *arguments, count=40, **more):
        """A short verified run of both ends. Returns its JSON."""
        report = json.loads(self.call(ANYRDMA, "perf", *arguments, "-n", count, "--verify", "--json",
                                      **more).stdout)
        for result in report["results"]:
            self.assertEqual(result["messages"], count * report["options"]["threads"], arguments)
            if report["options"]["transport"] == "rc":
                self.assertEqual(result["lost_messages"], 0, arguments)
        return report

    def serve(self, *command):
        """Starts a server on a free port, and returns it with the port."""
        server = Process(command, env=harness.environment())
        self.addCleanup(server.stop)
        server.wait_until(lambda: "\n" in server.output)
        return server, re.match(r"Listening on port (\d+)\n", server.output)[1]

    def serve_perf(self, *arguments):
        return self.serve(ANYRDMA, "perf", *arguments, "--listen", "--bind", LOOPBACK, "-p", 0)

    def failure_of(self, process):
        process.wait_until(lambda: process.status is not None)
        self.assertEqual(process.status, 1, process.output)
        return process.output

    def counters(self, *arguments, count):
        """Those of the client and the server together."""
        file = self.folder() / "counters"
        self.call(ANYRDMA, "perf", *arguments, "-n", count, "--warmup", 0,
                  env={"ANYRDMA_COUNTERS_FILE": file})
        ends = [json.loads(line)["counters"] for line in file.read_text().splitlines()]
        self.assertEqual(len(ends), 2)
        return {name: ends[0][name] + ends[1][name] for name in ends[0]}

    def on_terminal(self, *command):
        """What a command writes to its standard error, if that is a terminal."""
        master, slave = pty.openpty()
        shown = b""
        with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL,
                              stderr=slave, env=harness.environment()) as child:
            os.close(slave)
            with suppress(OSError):
                while piece := os.read(master, 4096):
                    shown += piece
        os.close(master)
        self.assertEqual(child.returncode, 0, shown)
        return shown.decode()

    def test_perf_runs_every_test(self):
        for test in TESTS:
            sizes = [8] if "atomic" in test else [1, 129, 70001]
            for way in WAYS:
                report = self.perf(test, "-s", ",".join(map(str, sizes)), env=way)
                self.assertEqual([result["size"] for result in report["results"]], sizes)
                self.assertEqual((report["test"], report["device"], report["lock_free"]),
                                 (test, "anyrdma0", "OFF"))

    def test_perf_modes(self):
        extended = "--poll extended --post extended"
        for mode in ("send-lat -c uc -q 3", f"send-lat -c ud -s 0,8,1K {extended}",
                     f"send-lat --srq -q 2 -e {extended}", "send-bw --srq -q 5 --threads 2 -t 4",
                     "send-bw -c ud -e", "send-bw -c uc -s 0,5000", "send-bw -t 1 -r 2 -I 0 -s 8",
                     f"write-lat -c uc --target polling -q 2 {extended}", "write-lat -t 1 -m 256",
                     "write-bw -c uc --memory private", "write-bw -q 3 --target polling -e -s 0,9",
                     f"read-lat --target polling -e {extended}", "read-bw -q 2 --signal-every 7",
                     f"atomic-lat -q 3 {extended}", "atomic-bw --atomic compare-swap --threads 2",
                     f"atomic-bw --atomic compare-swap -q 2 --target polling {extended}",
                     "channel-lat -e -s 0,8K,8193", "channel-bw --registered --threads 2"):
            self.perf(*mode.split())

    def test_perf_sweeps(self):
        def sizes(*arguments):
            report = self.perf(*arguments, "--warmup", 0, count=1)
            return [result["size"] for result in report["results"]], report["mtu"]

        self.assertEqual(sizes("write-bw", "-s", "0:4,3k:13K")[0], [0, 1, 2, 4, 3072, 6144, 12288])
        self.assertEqual(sizes("read-lat", "--all")[0], [1 << shift for shift in range(24)])
        self.assertEqual(sizes("send-lat", "-a", "-cud", "--mtu=256"),
                         ([1 << shift for shift in range(9)], 256))
        self.assertIn("the MTU is 256", self.call(ANYRDMA, "perf", "send-lat", "-c", "ud", "-m", 256,
                                                  "-s", 257, status=1).stderr)

    def test_perf_figures_fit_together(self):
        def run(test, legs, *arguments, **env):
            """Returns the result, and the share of the run that its samples add up to."""
            result = json.loads(self.call(ANYRDMA, "perf", test, "--no_lock", "--json", *arguments,
                                          env=env).stdout)["results"][0]
            latency, messages = result["latency_ns"], result["messages"]
            ranks = [latency[name] for name in ("min", "p50", "p90", "p99", "p99_9", "max")]
            self.assertEqual(ranks, sorted(ranks))
            self.assertEqual(sum(bin["count"] for bin in result["histogram"]), messages)
            self.assertAlmostEqual(result["bytes_per_second"] * result["seconds"] / messages, 8, 3)
            share = latency["mean"] * legs * messages / 1e9 / result["seconds"]
            self.assertLess(share, 1.002, test)
            return result, share

        for test, legs in (("send-lat", 2), ("read-lat", 1)):
            # However busy the machine, the samples fit in the run and none is below a known delay.
            slow, _ = run(test, legs, "-n", 10, "--warmup", 0, ANYRDMA_FAULT="delay:time=20ms")
            self.assertGreater(slow["latency_ns"]["min"], 0.99 * 20e6, test)
            # They fill it too, unless the thread loses its CPU just before or after them. That is
            # common only in a timed run, which another thread ends, so these runs are counted.
            count = max(run(test, legs, "-D", 0.2)[0]["messages"], 1000)
            shares = [run(test, legs, "-n", count)[1] for _ in range(5)]
            self.assertGreater(statistics.median(shares), 0.98, test)

    def test_perf_moves_what_it_reports(self):
        few, many = (self.counters("write-bw", "-s", 5000, count=count) for count in (100, 1100))
        # The ends also exchange some text, whose length varies.
        self.assertAlmostEqual(many["sent_bytes"] - few["sent_bytes"], 1000 * 5000, delta=1000)

    def test_perf_takes_no_lock_under_no_lock(self):
        count = 400  # too few for the device to stop locking for a thread that it is used to

        def locks(test, *more):
            return self.counters(*test.split(), "-s", 8, *more, count=count)["locked_entries"]

        def sleeps():
            return resource.getrusage(resource.RUSAGE_CHILDREN).ru_nvcsw

        for test in ("send-lat", "send-bw --srq", "write-bw", "read-lat", "channel-lat"):
            self.assertEqual(self.perf(*test.split(), "--no-lock")["lock_free"], "ON")
            self.assertGreater(locks(test), count, test)
            # Setting up takes a few. Any other follows the device's own thread into a queue, when
            # that has woken to step in for a thread that lost its CPU.
            before = sleeps()
            self.assertLess(locks(test, "--no_lock"), sleeps() - before, test)

    def test_perf_prints_a_table(self):
        text = self.call(ANYRDMA, "perf", "send-lat", "-n", 50, "--no_lock").stdout
        self.assertIn("\nLock-free: ON\n", text)
        self.assertRegex(text, r"\nLatency at 8 B\n(.* to .*%.*\n)+$")
        result = self.call(ANYRDMA, "perf", "send-bw", "-n", 50, "-s", "8,64K")
        heading, *rows = result.stdout.split("\n\n")[1].splitlines()
        self.assertEqual([row.split()[:3] for row in rows], [["8", "B", "50"], ["64", "KiB", "50"]])
        self.assertEqual({len(row) for row in rows}, {len(heading)})
        self.assertEqual(result.stderr, "")
        self.assertRegex(self.on_terminal(ANYRDMA, "perf", "read-bw", "-D", 0.05), r"\r +64 KiB.*%")

    def test_perf_refuses_mistakes(self):
        for arguments, text in (("", "no test"), ("send", "send-lat|send-bw"),
                                ("send-lat --sise 1", "'--sise'"), ("send-lat -c xrc", "rc|uc|ud"),
                                ("send-lat -s", "needs a value"), ("send-lat -s 8,", "'8,'"),
                                ("send-lat -s 2G", "1073741824"), ("send-lat -s 4:2", "'4:2'"),
                                ("send-lat -n 99999999999999999999", "--iterations"),
                                ("send-lat -D nan", "seconds"), ("send-lat -q 0", "from 1"),
                                ("send-lat --json=1", "takes no value"), ("send-lat -", "'-'"),
                                ("read-lat -c ud", "only sends"), ("atomic-bw -s 4", "8 bytes"),
                                ("send-bw -n 1 -D 1", "exclude"), ("channel-bw -t 4", "--depth"),
                                ("send-bw --cpu 0", "--cpu"), ("write-lat -e", "--events"),
                                ("send-bw -t 4 --signal-every 5", "--depth")):
            result = self.call(ANYRDMA, "perf", *arguments.split(), status=2)
            self.assertIn(text, result.stderr)
            self.assertEqual(result.stdout, "")
        for arguments, text in (("send-lat -d absent7", "absent7"), ("send-lat -x 200", "index 200"),
                                ("send-lat --cpu 1023,1023", "CPU 1023"),
                                ("send-lat -I 65536", "inline"),
                                ("send-bw -s 1G --verify", "2048")):
            lines = self.call(ANYRDMA, "perf", *arguments.split(), status=1).stderr.splitlines()
            self.assertIn(text, lines[-1])

    def test_perf_help_and_page_name_every_option(self):
        page = (harness.SOURCE / "docs/perf.md").read_text()
        options = set(re.findall(r"--[a-z_-]+", self.call(ANYRDMA, "perf", "--help").stdout))
        self.assertGreater(len(options), 30)
        self.assertEqual({option for option in options if option not in page}, set())

    def test_perf_between_two_commands(self):
        common = ("send-bw", "-n", 100, "--verify", "--json")
        server, port = self.serve_perf(*common, "--srq", "--no_lock")
        with socket.create_connection((LOOPBACK, int(port))) as stranger:
            stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
        cpu = min(os.sched_getaffinity(0))
        client = json.loads(self.call(ANYRDMA, "perf", *common, "--cpu", cpu, "-p", port,
                                      LOOPBACK).stdout)
        served = json.loads(server.finish().splitlines()[-1])
        self.assertEqual(served["results"], client["results"])
        self.assertEqual((served["lock_free"], client["lock_free"]), ("ON", "OFF"))

    def test_perf_ends_must_agree(self):
        for theirs, ours, text in (
                ("send-bw -s 8", "send-bw -s 9", "'size': [9] at the client, [8] at the server"),
                ("read-bw", "read-lat", "'test': \"read-lat\" at the client"),
                ("read-bw", "read-bw --verify", "'verify': true at the client, false")):
            server, port = self.serve_perf(*theirs.split())
            client = self.call(ANYRDMA, "perf", *ours.split(), "-p", port, LOOPBACK, status=1)
            self.assertIn(text, client.stderr)
            self.assertIn(text, self.failure_of(server))

    def test_perf_reports_a_killed_peer(self):
        for test, victim in (("write-lat", 0), ("write-lat", 1), ("read-bw", 0), ("channel-bw", 1)):
            server, port = self.serve_perf(test, "-D", 100)
            with Process([ANYRDMA, "perf", test, "-D", 100, "-p", port, LOOPBACK],
                         env=harness.environment()) as client:
                ends = (server, client)
                client.wait_until(lambda: all("Messages" in end.output for end in ends))
                os.kill(ends[victim].pid, signal.SIGKILL)
                self.assertIn("went away", self.failure_of(ends[1 - victim]))

    def test_perf_verify_notices_wrong_data(self):
        """The test spoils the server's buffers, through the memfd that holds them."""
        arguments = ("read-bw", "--verify", "-D", 100, "-s", "1M", "-t", 4)
        server, port = self.serve_perf(*arguments)
        with Process([ANYRDMA, "perf", *arguments, "-p", port, LOOPBACK],
                     env=harness.environment()) as client:
            client.wait_until(lambda: "Messages" in client.output)
            files = [entry.path for entry in os.scandir(f"/proc/{server.pid}/fd")
                     if "anyrdma-kit" in os.path.realpath(entry) and entry.stat().st_size == 5 << 20]
            with open(files[0], "r+b", buffering=0) as memory:
                client.wait_until(lambda: os.pwrite(memory.fileno(), b"spoilt", (2 << 20) + 77)
                                  and client.status is not None)
            self.assertIn("verification failed at byte 77", self.failure_of(client))

    def test_echo(self):
        for name in ("echo_server", "echo_client"):
            lines = (harness.SOURCE / f"examples/{name}.c").read_text().count("\n")
            self.assertLess(lines, 60)
        server, port = self.serve(ANYRDMA, "run", "--", BUILD / "examples/echo_server", 0, LOOPBACK)
        for text in ("one\n\ntwo", "", "long" * 100000 + "\n"):
            self.assertEqual(self.with_device(BUILD / "examples/echo_client", LOOPBACK, port,
                                              input=text).stdout, text)
        self.assertEqual(server.output.count("\n"), 1, server.output)

    def test_file_copy(self):
        command = (ANYRDMA, "run", "--", BUILD / "examples/file_copy")
        for size in (0, 5_000_003):
            source, copy = self.folder() / "source", self.folder() / "copy"
            source.write_bytes(random.Random(size).randbytes(size))
            server, port = self.serve(*command, "receive", copy, 0, LOOPBACK)
            shown = self.on_terminal(*command, "send", source, LOOPBACK, port)
            server.finish()
            self.assertTrue(copy.read_bytes() == source.read_bytes())
        self.assertIn(f"[{'#' * 40}] 100%", shown)
        self.assertIn("exists", self.call(*command, "receive", copy, 0, LOOPBACK, status=1).stderr)


if __name__ == "__main__":
    harness.main()
