"""anyrdma stat, top and doctor, and programs under Valgrind."""

import json
import os
import signal
import socket
import time

import probing
from harness import ANYRDMA
from hosts import Process
from watched import silenced


class Commands(probing.TestCase):
    def process_stats(self, *words):
        return json.loads(self.call(ANYRDMA, "stat", "--json", *words).stdout)["processes"]

    def test_stat_and_top(self):
        self.assertEqual(self.process_stats(), [])
        self.assertIn("No process", self.call(ANYRDMA, "stat").stdout)
        for link, name, way in (([], "local", "ring"), (["--link", "wire"], "wire", "wire")):
            pair = self.start_pair(link, link, "ibv_rc_pingpong", "-g0", "-e", "-s64", "-n", 2 << 29)
            pair[1].wait_until(lambda: sum(bool(process["counters"]["sent_requests"])
                                           for process in self.process_stats()) == 2)
            first, second = self.process_stats()
            self.assertEqual({first["pid"], second["pid"]}, {process.pid for process in pair})
            self.assertEqual((first["command"], first["device"]), ("ibv_rc_pingpong", "anyrdma0"))
            [qp] = first["qps"]
            self.assertEqual((qp["type"], qp["state"], qp["receive_queue"]["size"]), ("RC", "RTS", 512))
            self.assertEqual(qp["peer"], {"number": second["qps"][0]["number"],
                                          "gid": "::ffff:127.0.0.1", "link": name})
            self.assertRegex(self.call(ANYRDMA, "stat", first["pid"]).stdout,
                             rf"0x{qp['number']:06x} RC +RTS .* {way} +0x{qp['peer']['number']:06x}")
            shown = self.call(ANYRDMA, "top", "--count", 2, "--interval=0.2").stdout
            self.assertEqual(shown.count("ibv_rc_pingpong: sent"), 4)
            self.assertRegex(shown, r"sent [1-9][0-9.kM]*/s")
            for process in pair:
                process.stop()

    def test_stat_of_a_stopped_process(self):
        server = self.start([], "ibv_rc_pingpong")
        server.wait_until(lambda: server.listens(18515))
        self.assertEqual(self.process_stats(server.pid)[0]["qps"][0]["state"], "INIT")
        os.kill(server.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        self.assertIn("does not answer", self.process_stats()[0]["error"])
        os.kill(server.pid, signal.SIGCONT)
        self.assertIn("qps", self.process_stats()[0])

    def test_stat_goes_on_after_it_was_suspended(self):
        server = self.start([], "ibv_rc_pingpong")
        server.wait_until(lambda: server.listens(18515))
        with silenced(server.pid):
            stat = Process([ANYRDMA, "stat", server.pid])
            self.addCleanup(stat.stop)
            for _ in range(20):
                for number in (signal.SIGSTOP, signal.SIGCONT):
                    time.sleep(0.01)
                    os.kill(stat.pid, number)
        self.assertRegex(stat.finish(), "INIT|does not answer")

    def test_bad_arguments(self):
        for words in (["stat", "--jsn"], ["stat", "x"], ["top", "--count"], ["top", "--interval", "0"],
                      ["inject", "1"], ["doctor", "a", "b"]):
            self.assertIn("anyrdma: ", self.call(ANYRDMA, *words, status=2).stderr)

    def test_doctor_of_the_host(self):
        said = self.call(ANYRDMA, "doctor", "ibv_devinfo").stdout
        for line in ("Self-test", "UDP port 4791 is free", r"\S*ibv_devinfo can be given"):
            self.assertRegex(said, f"ok +{line}")
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
            holder.bind(("127.0.0.1", 4791))
            self.assertRegex(self.call(ANYRDMA, "doctor").stdout, "limit +UDP port 4791 .*\n +Remedy")
        said = self.call(ANYRDMA, "doctor", env={"ANYRDMA_FAULT": "create_qp"}, status=1).stdout
        self.assertIn("FAILED Self-test: cannot create", said)

    def test_doctor_of_a_container(self):
        said = self.call(probing.MISTAKES.with_name("probe_confined"), ANYRDMA, "doctor").stdout
        self.assertRegex(said, "ok +Self-test")
        self.assertRegex(said, "limit +(A seccomp filter|Yama .*) forbids process_vm_readv.*\n +Remedy")
        self.assertRegex(said, "limit +membarrier is refused.*\n +Remedy")

    def test_doctor_of_programs(self):
        self.need("cc")
        static = self.folder() / "static"
        self.call("cc", "-static", "-nostdlib", "-xc", "-o", static, "-", input="void _start(void) {}")
        for program, text in ((static, "statically linked"), ("no-such-program", "No such file"),
                              (__file__, "not a program")):
            self.assertRegex(self.call(ANYRDMA, "doctor", program, status=1).stdout,
                             f"FAILED .*{text}.*\n +Remedy")

    def test_doctor_of_missing_libraries(self):
        self.need("cc")
        folder = self.folder()
        program, link = folder / "it's $(a) program", self.folder() / "link"
        (folder / "lib").mkdir()
        for name in ("one", "two"):
            self.call("cc", "-shared", "-xc", "-o", folder / f"lib/lib{name}.so", "-", input="int x;")
        self.call("cc", "-xc", "-o", program, "-", f"-L{folder}/lib", "-Wl,--no-as-needed", "-lone",
                  "-ltwo", "-Wl,-rpath,$ORIGIN/lib",
                  input='#include <stdio.h>\nint main(void) { return !fopen("started", "w"); }')
        link.symlink_to(program)
        self.assertRegex(self.call(ANYRDMA, "doctor", link, cwd=folder).stdout, "ok .*can be given")
        (folder / "lib").rename(folder / "moved")
        said = self.call(ANYRDMA, "doctor", program, cwd=folder, status=1).stdout
        for name in ("one", "two"):
            self.assertRegex(said, f"FAILED .*program needs lib{name}.so,.*\n +Remedy.*LD_LIBRARY_PATH")
        self.assertNotIn("can be given", said)
        self.call(ANYRDMA, "doctor", program, cwd=folder, env={"LD_LIBRARY_PATH": folder / "moved"})
        self.assertFalse((folder / "started").exists())

    def test_valgrind_takes_written_memory_as_initialised(self):
        self.need("valgrind")
        valgrind = ("valgrind", "-q", "--vgdb=no", "--error-exitcode=9", probing.MISTAKES)
        self.run_with([], *valgrind, "open_to_peer")
        self.run_with(["--strict", "--chaos=1"], *valgrind, "padding")
        self.assertIn("uninitialised", self.run_with([], *valgrind, "uninitialised", status=9).stderr)


if __name__ == "__main__":
    probing.main()
