"""What `anyrdma stat` says of a process, and whether `anyrdma inject` means what it says."""

import os
import re
import signal
import socket
import struct
import time
from contextlib import ExitStack
from pathlib import Path

import hosts
import probing
import watched
from harness import ANYRDMA
from hosts import Process
from watched import silenced

PATIENCE = 3  # seconds
CONTROL_HEADER = struct.pack("2I", 0, 4)


class Watching(watched.TestCase):
    def check_served(self, memory, options, way, *orders):
        for order in orders:
            with self.subTest(way=way, order=order):
                initiator, target = self.pair(memory, options)
                _, count, size = order.split()
                total = 0
                # A peer's pages are mapped some time after their first use.
                for _ in range(100):
                    initiator.order(order)
                    total += int(count) * int(size)
                    [qp] = self.entry(initiator)["qps"]
                    if qp["cq_counters"][f"{way}_requests"]:
                        break
                else:
                    self.fail(f"no request went that way: {qp}")
                entry = self.entry(target)
                self.assertEqual([each["served_bytes"] for each in (entry, entry["qps"][0], qp)],
                                 [total, total, 0])
                initiator.end()
                target.end()

    def test_a_target_shows_its_traffic_whichever_way_it_came(self):
        copies = ("write 2000 24", "write 200 70000", "read 2000 24", "read 200 70000")
        self.check_served("shared", [], "mapped", *copies, "atomic 2000 8")
        self.check_served("private", ["--process-vm", "off"], "ring", *copies, "atomic 200 8")
        self.check_served("private", ["--link", "wire"], "wire", *copies, "atomic 200 8")

    def test_and_by_system_calls(self):
        if "forbids process_vm" in self.call(ANYRDMA, "doctor", status=None).stdout:
            self.skipTest("process_vm_readv is forbidden here")
        self.check_served("private", ["--process-vm", "always"], "process_vm",
                          "write 200 24", "read 200 24", "write 50 20000", "read 50 20000")

    def test_and_from_another_host(self):
        with hosts.two_hosts() as (near, far):
            target = self.end(options=[f"--net={near.interface}"])
            initiator = self.end(options=[f"--net={far.interface}"], enter=far.enter)
            initiator.connect(target)
            for order in ("write 10 5000", "read 10 3000", "atomic 10 8"):
                initiator.order(order)
            [entry] = self.report()
            self.assertEqual(entry["served_bytes"], 80080)
            self.assertIsNone(entry["qps"][0]["peer_process"])
            self.assertRegex(self.text(),
                             rf"(?s)served 80k bytes\n.*unknown process at \S*{far.address}")
            initiator.end()

    def test_mixed_direct_requests_count_exactly_and_outlast_their_initiator(self):
        initiator, target = self.pair("shared")
        for _ in range(10):
            for order in ("write 100 1000", "read 7 70000", "atomic 50 8"):
                initiator.order(order)
        initiator.end()
        self.assertEqual(self.entry(target)["served_bytes"], 10 * (100_000 + 490_000 + 400))

    def test_the_peer_is_named_while_it_lives(self):
        for options in probing.LINKS:
            initiator, target = self.pair(options=options)
            self.assertEqual(self.entry(target)["qps"][0]["peer_process"],
                             {"pid": initiator.pid, "command": "initiator", "stopped": False})
            self.assertIn(f"to {target.pid} target at ::ffff:127.0.0.1\n", self.text(initiator.pid))
            if not options:
                initiator.stop()
                self.assertIn(f"to {initiator.pid} initiator (stopped) at", self.text(target.pid))
            initiator.end()
            self.assertIsNone(self.entry(target)["qps"][0]["peer_process"])
            target.end()

    def test_port_and_faults(self):
        initiator, _ = self.pair()
        self.call(ANYRDMA, "inject", initiator.pid, "delay:every=4:time=1ms", "reg_mr")
        initiator.order("write 9 8")
        entry = self.entry(initiator)
        self.assertEqual((entry["port"], entry["faults"]), ("active", [
            {"spec": "delay:every=4:time=1ms", "occasions": 9, "strikes": 2},
            {"spec": "reg_mr", "occasions": 0, "strikes": 0}]))
        self.assertIn("fault delay:every=4:time=1ms: 2 strikes in 9 occasions\n", self.text())
        for spec, state in (("port_down", "down"), ("port_up", "active"),
                            ("device_fatal", "failed")):
            self.call(ANYRDMA, "inject", initiator.pid, "clear", spec)
            entry = self.entry(initiator)
            self.assertEqual((entry["port"], entry["faults"]), (state, []))
            self.assertIn(f"port {state},", self.text(initiator.pid))

    def test_regions_are_listed_without_their_keys(self):
        end = self.end()
        end.order("implicit")
        _, address, key = map(int, end.address.split()[:3])
        self.assertEqual(self.entry(end)["regions"], {"count": 2, "bytes": 1 << 20, "list": [
            {"address": hex(address), "bytes": 1 << 20,
             "access": ["local-write", "write", "read", "atomic"]},
            {"address": "0x0", "bytes": 0, "access": ["on-demand"]}]})
        self.assertIn("2 regions (1.0M bytes)", self.text())
        self.assertNotIn(hex(address), self.text())
        self.assertRegex(self.text(end.pid),
                         rf"{address:#x} +1048576 local-write write read atomic\n")
        self.assertNotRegex(self.text(end.pid) + self.text("--json"), rf"\b({key}|0x0*{key:x})\b")

    def test_names(self):
        names = {"größe-日本".encode(): "größe-日本", b'a\x1b[2J\n"\\\x7f': 'a?[2J?"\\?',
                 b"\xff\xc2\x9b\xed\xa0\x80z": "??????z", "ab日本語日本".encode(): "ab日本語日?"}
        for name, shown in names.items():
            end = self.end(name)
            self.assertEqual(self.entry(end)["command"], shown)
            self.assertIn(f"{end.pid} {shown}: sent", self.text())

    def test_stopped_processes_are_not_waited_for(self):
        stopped, debugged, running = (self.end() for _ in range(3))
        stopped.stop()
        with silenced(debugged.pid, all_threads=True):
            start = time.monotonic()
            report = self.report()
            self.assertLess(time.monotonic() - start, PATIENCE)
        self.assertEqual({entry["pid"]: (entry["stopped"], "qps" in entry) for entry in report},
                         {stopped.pid: (True, False), debugged.pid: (True, False),
                          running.pid: (False, True)})

    def test_a_cgroup_says_who_is_frozen(self):
        end = self.end()
        group = re.search("^0::/(.*)", Path(f"/proc/{end.pid}/cgroup").read_text(), re.M)
        if not group:
            self.skipTest("there are no cgroups of version 2")
        # A likeness, in this test's own mount namespace: few users may freeze a real one.
        self.call("mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
        folder = Path("/sys/fs/cgroup", group[1])
        folder.mkdir(parents=True, exist_ok=True)
        for frozen in (1, 0):
            (folder / "cgroup.events").write_text(f"populated 1\nfrozen {frozen}\n")
            self.assertEqual(self.entry(end)["stopped"], bool(frozen))

    def test_silent_processes_are_waited_for_together_and_get_no_faults(self):
        ends = [self.end() for _ in range(4)]
        with ExitStack() as stack:
            for end in ends:
                stack.enter_context(silenced(end.pid))
            inject = stack.enter_context(Process([ANYRDMA, "inject", ends[0].pid, "device_fatal"]))
            start = time.monotonic()
            report = self.report()
            self.assertLess(time.monotonic() - start, 3 * PATIENCE)
            self.assertIn("does not answer; nothing was injected", self.failure_of(inject))
        self.assertEqual([(entry["stopped"], entry["error"]) for entry in report],
                         4 * [(False, "it does not answer")])
        self.assertEqual(self.entry(ends[0])["port"], "active")

    def test_an_inject_that_is_cut_short_has_no_effect(self):
        end = self.end()
        for number in (signal.SIGINT, signal.SIGKILL):
            with silenced(end.pid), Process([ANYRDMA, "inject", end.pid, "device_fatal"]) as inject:
                inject.wait_until(lambda: re.search(
                    r"^u_seq +ESTAB +0 +[1-9]", self.call("ss", "-x").stdout, re.M))
                os.kill(inject.pid, number)
                inject.wait_until(lambda: inject.status is not None)
                self.assertEqual(inject.status, 1 if number == signal.SIGINT else -number)
            self.assertEqual(self.entry(end)["port"], "active")

    def test_the_reply_decides(self):
        end = self.end()
        name = re.search(r"@(anyrdma/block/\d+)", Path("/proc/net/unix").read_text())[1]
        for gives_up, port in ((True, "active"), (False, "down")):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
                end.stop()
                control.connect(f"\0{name}")
                control.send(CONTROL_HEADER + b"inject port_down")
                if gives_up:
                    control.shutdown(socket.SHUT_RD)
                end.resume()
                self.assertEqual(self.entry(end)["port"], port)
                self.assertEqual(control.recv(100)[len(CONTROL_HEADER):],
                                 b"" if gives_up else b"ok")

    def test_the_status_of_inject_is_true_whenever_the_process_stops(self):
        end = self.end()
        taken = []
        for step in range(30):
            spec = f"reg_mr:nth={step + 1}"
            with Process([ANYRDMA, "inject", end.pid, spec]) as inject:
                time.sleep(step * step / 50000)
                end.stop()
                inject.wait_until(lambda: inject.status is not None)
                taken += [spec] * (inject.status == 0)
            end.resume()
            self.assertEqual([fault["spec"] for fault in self.entry(end)["faults"]], taken)

    def test_a_list_of_faults_is_all_or_nothing(self):
        end = self.end()
        self.call(ANYRDMA, "inject", end.pid, *["drop"] * 63)
        for specs in (["port_down", "drop"], ["clear", "port_down", "drop:device=absent"]):
            self.call(ANYRDMA, "inject", end.pid, *specs, status=1)
            entry = self.entry(end)
            self.assertEqual((entry["port"], len(entry["faults"])), ("active", 63))


if __name__ == "__main__":
    probing.main()
