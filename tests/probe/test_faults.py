"""Each fault has the consequences that it has on an adapter."""

import errno
import json
import re
import sys
from pathlib import Path

import hosts
import probing
from harness import ANYRDMA
from probing import LINKS, faults

FLUSH, REM_ACCESS, RETRY_EXC, RNR_EXC = 5, 10, 12, 13
RTS, ERR = 3, 6
QP_FATAL, QP_ACCESS_ERR, DEVICE_FATAL, PORT_ACTIVE, PORT_ERR = 1, 3, 8, 9, 10
DOWN, ACTIVE = 1, 4
PINGPONG = ("ibv_rc_pingpong", "-g0")
ENDLESS = (*PINGPONG, "-e", "-n", 2000000000)
ASK = """
import socket, struct, sys
caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
caller.connect("\\0" + sys.argv[1])
try:
    caller.send(struct.pack("II", 0, 4) + b"inject clear")
    print(caller.recv(100)[8:].decode() or "refused")
except ConnectionError:
    print("refused")
"""


class Faults(probing.TestCase):
    def test_bad_specs_are_refused(self):
        marker = self.folder() / "ran"
        for spec, word in (("regmr", "'regmr'"), ("reg_mr:nht=3", "'nht'"), ("send:nth=0", "'0'"),
                           ("reg_mr:errno=ENOPE", "'ENOPE'"), ("send:status=OK", "'OK'"),
                           ("reg_mr:status=FATAL_ERR", "'status'"), ("drop:chance=5", "'5'"),
                           ("delay:time=5", "'5'"), ("send:nth=1:nth=2", "twice"),
                           ("drop:nth=1:chance=1%", "'chance'"), (";".join(["drop"] * 65), "64")):
            said = self.run_with(faults("drop", spec), "touch", marker, status=2).stderr
            self.assertIn(word, said.partition("': ")[2] or said)
        self.assertFalse(marker.exists())
        said = self.run_with([], "env", "ANYRDMA_FAULT=regmr", "ibv_devinfo", status=None)
        self.assertIn("unknown name 'regmr'", said.stderr)
        self.assertNotEqual(said.returncode, 0)

    def test_calls_and_patterns(self):
        # The pair's own region is the first.
        for spec, expected in (("nth=3", [0, errno.ENOMEM, 0, 0, 0]),
                               ("every=2:errno=EPERM", [1, 0, 1, 0, 1]),
                               ("nth=3:every=1:count=2:errno=5", [0, 5, 5, 0, 0]),
                               ("after=1000s", [0] * 5)):
            self.assertEqual(self.script(faults(f"reg_mr:{spec}"), "regions=5"), [expected])

    def test_other_forms_of_a_call(self):
        # The pair's own region and address handle are the first.
        for spec, step in (("reg_mr:nth=3", "reregistrations=3"),
                           ("create_ah:nth=3", "replies_to_datagrams=3"),
                           ("post_srq_recv:nth=2", "tag_operations=3")):
            with self.subTest(step):
                self.assertEqual(self.script(faults(f"{spec}:errno=EPERM"), step, "exit"),
                                 [[0, errno.EPERM, 0]])

    def test_a_forked_child_counts_from_its_first_call(self):
        # In the parent, the pair's own PD is the first. The child uses the parent's context.
        self.assertEqual(self.script(faults("alloc_pd:nth=2"), "domains=2", "fork", "domains=3"),
                         [[errno.ENOMEM, 0], [], [0, errno.ENOMEM, 0]])

    def test_calls_of_a_stock_program(self):
        for verb, complaint in (("open_device", "get context"), ("alloc_pd", "allocate PD"),
                                ("reg_mr", "register MR"), ("create_cq", "create CQ"),
                                ("create_qp", "create QP"), ("modify_qp", "modify QP to INIT"),
                                ("post_recv", "post receive"), ("query_port", "port info")):
            self.assertIn(complaint, self.run_with(faults(verb), *PINGPONG, status=1).stderr)
        for verb, more, complaint in (("post_send", [], "post send"), ("poll_cq", [], "poll CQ"),
                                      ("post_send", ["-N"], "post send"),
                                      ("poll_cq", ["-t"], "poll CQ")):
            server, client = self.start_pair([], faults(f"{verb}:nth=5"), *PINGPONG, *more)
            self.assertIn(complaint, self.failure_of(client))
            server.stop()

    def test_a_seed_repeats_its_run(self):
        def run(seed):
            return self.script(faults(f"reg_mr:chance=10%:seed={seed}"), "regions=1000")[0]

        first = run(1)
        self.assertEqual(first, run(1))
        self.assertNotEqual(first, run(2))
        self.assertAlmostEqual(first.count(errno.ENOMEM), 100, delta=40)

    def test_failed_request_flushes_the_rest(self):
        for link in LINKS:
            options = link + faults("send:nth=3:status=RNR_RETRY_EXC_ERR")
            self.assertEqual(self.script(options, "writes=4", "sends=5", "states"),
                             [[0] * 4, [0, 0, RNR_EXC, FLUSH, FLUSH], [ERR, RTS]])
            options = link + faults("read:nth=2:status=IBV_WC_REM_ACCESS_ERR")
            self.assertEqual(self.script(options, "reads=3", "events", "states"),
                             [[0, REM_ACCESS, FLUSH], [QP_ACCESS_ERR], [ERR, ERR]])

    def test_delay(self):
        for link in LINKS:
            [[status, milliseconds]] = self.script(link + faults("delay:time=0.2s"), "timed_write")
            self.assertEqual(status, 0)
            self.assertGreaterEqual(milliseconds, 199)
        pair = self.start_pair([], faults("delay:time=20ms"), *PINGPONG, "-n10", "-e")
        said = hosts.finish_pair(*pair)[1]
        self.assertGreaterEqual(float(re.search(r"iters in ([\d.]+) seconds", said)[1]), 0.19)

    def test_inject_port_up(self):
        server = self.start(faults("port_down"), "stdbuf", "-oL", "ibv_asyncwatch")
        server.wait_until(lambda: "async event FD" in server.output)
        self.call(ANYRDMA, "inject", server.pid, "port_up")
        server.wait_until(lambda: "IBV_EVENT_PORT_ACTIVE" in server.output)
        self.call(ANYRDMA, "inject", server.pid, "device_fatal:after=10ms")
        server.wait_until(lambda: "IBV_EVENT_DEVICE_FATAL" in server.output)
        self.assertLess(server.output.index("PORT_ACTIVE"), server.output.index("DEVICE_FATAL"))

    def test_another_user_cannot_inject(self):
        self.need("setpriv")
        stranger = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        if self.call(*stranger, sys.executable, "-c", "", status=None).returncode:
            self.skipTest("this user may not become another")
        server = self.start([], *PINGPONG)
        server.wait_until(lambda: server.listens(18515))
        name = re.search(r"@(anyrdma/block/\S+)", Path("/proc/net/unix").read_text())[1]
        answer = self.call(*stranger, sys.executable, "-c", ASK, name, cwd="/").stdout
        self.assertEqual(answer, "refused\n")
        self.assertEqual(self.call(sys.executable, "-c", ASK, name).stdout, "ok\n")

    def test_datagrams_show_packet_faults(self):
        for link in LINKS:
            for spec, expected in (("drop:nth=2", [1, 3, 4, 5]),
                                   ("duplicate:nth=2", [1, 2, 2, 3, 4, 5])):
                self.assertEqual(self.script(link + faults(spec), "datagrams=5"), [expected])
            # A packet waits only so long to be overtaken, which a busy machine can miss.
            runs = (self.script(link + faults("reorder:nth=3"), "datagrams=5") for _ in range(20))
            self.assertIn([[1, 2, 4, 3, 5]], runs)

    def test_reliable_traffic_survives_packet_faults(self):
        for link in LINKS:
            counters = self.folder() / "counters"
            options = [*link, "--counters-file", counters,
                       *faults("drop:every=41", "duplicate:chance=5%", "reorder:chance=5%")]
            server, client = self.start_pair(link, options, *PINGPONG, "-n100", "-e", "-c")
            # The server fails if the last acknowledgement is lost, since the client is then gone.
            self.assertIn("100 iters", client.finish())
            server.stop()
            self.assertNotIn("invalid data", server.output)
            self.assertGreater(json.loads(counters.read_text())["counters"]["retransmitted_packets"], 0)
            self.assertEqual(self.script(link + faults("drop"), "sends=2", env={"TIMEOUT": 10}),
                             [[RETRY_EXC, FLUSH]])

    def test_port_goes_down_and_up(self):
        for link in LINKS:
            self.assertEqual(self.script(link + faults("port_down:nth=1"), "port", "writes=2",
                                         "events", "port", env={"TIMEOUT": 10}),
                             [[ACTIVE], [RETRY_EXC, FLUSH], [PORT_ERR], [DOWN]])
            self.assertEqual(self.script(link + faults("port_down:nth=2:time=50ms"), "writes=3",
                                         "events=2", "port"),
                             [[0, 0, 0], [PORT_ERR, PORT_ACTIVE], [ACTIVE]])
        self.assertIn("PORT_DOWN", self.run_with(faults("port_down"), "ibv_devinfo").stdout)

    def test_fatal_errors(self):
        for link in LINKS:
            self.assertEqual(self.script(link + faults("qp_fatal:nth=2"), "writes=3", "events", "states"),
                             [[0, FLUSH, FLUSH], [QP_FATAL], [ERR, RTS]])
            self.assertEqual(self.script(link + faults("device_fatal:nth=1"), "writes=2", "events",
                                         "regions"),
                             [[FLUSH, FLUSH], [DEVICE_FATAL], [errno.EIO]])

    def test_connections(self):
        for link in LINKS:
            for server, client, event in (([], ["connect_reject"], "REJECTED, error 28"),
                                          (["connect_reject"], [], "REJECTED, error 28"),
                                          ([], ["connect_timeout:time=50ms"], "UNREACHABLE, error -110")):
                pair = self.start_rping(link + faults(*server), link + faults(*client), "-C", 1)
                self.assertIn(event, self.failure_of(pair[1]))
                pair[0].stop()

    def start_endless(self, link):
        server, client = self.start_pair(link, link, *ENDLESS)

        def has_traffic():
            found = self.call(ANYRDMA, "stat", "--json", client.pid, status=None).stdout
            return found and json.loads(found)["processes"][0]["counters"]["received_messages"]

        client.wait_until(has_traffic)
        return server, client

    def test_inject(self):
        for link in LINKS:
            for spec, complaint in (("send:nth=10:status=REM_OP_ERR", "remote operation error"),
                                    ("post_recv", "post receive"), ("qp_fatal", "Flushed"),
                                    ("device_fatal", "Flushed")):
                server, client = self.start_endless(link)
                self.call(ANYRDMA, "inject", client.pid, spec)
                self.assertIn(complaint, self.failure_of(client))
                server.stop()

    def test_inject_port_down_cuts_off_the_peer(self):
        self.need("ib_write_bw")
        for link in LINKS:
            server, client = self.start_pair(link, link, "ib_write_bw", "-F", "-D", 60, "-s", 4096)
            client.wait_until(lambda: " RTS " in self.call(ANYRDMA, "stat").stdout and
                              "sent 0 " not in self.call(ANYRDMA, "stat", client.pid, status=None).stdout)
            self.call(ANYRDMA, "inject", server.pid, "port_down")
            self.assertIn("status 12", self.failure_of(client))
            server.stop()

    def test_inject_refusals_and_clear(self):
        server = self.start(faults("post_send"), *PINGPONG, "-n10")
        server.wait_until(lambda: server.listens(18515))
        self.assertIn("'nht'", self.call(ANYRDMA, "inject", server.pid, "send:nht=1", status=2).stderr)
        self.assertIn("64", self.call(ANYRDMA, "inject", server.pid, *["drop"] * 64, status=1).stderr)
        self.call(ANYRDMA, "inject", server.pid, "clear")
        hosts.finish_pair(server, self.start([], *PINGPONG, "-n10", "127.0.0.1"))
        self.assertIn("no process", self.call(ANYRDMA, "inject", server.pid, "drop", status=1).stderr)


if __name__ == "__main__":
    probing.main()
