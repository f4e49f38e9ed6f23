"""A mistake gets a line that names its cause and its values."""

import re

import probing
from probing import LINKS, MISTAKES


class Explanations(probing.TestCase):
    def explain(self, mistake, options=()):
        """The device's lines, and the values that the program printed."""
        result = self.run_with(options, MISTAKES, mistake)
        return result.stderr, dict(line.split() for line in result.stdout.splitlines())

    def test_correct_use_is_quiet(self):
        for link in LINKS:
            self.assertEqual(self.explain("none", link)[0], "")

    def test_keys_and_ranges(self):
        for link in LINKS:
            said, seen = self.explain("lkey", link)
            self.assertEqual(seen["status"], "4")
            self.assertIn("lkey 0xbad00", said)
            said, seen = self.explain("range", link)
            self.assertEqual(seen["status"], "10")
            asked = hex(int(seen["buffer"], 16) + 65536 - 50)
            for value in (f"rkey {seen['rkey']}", asked, seen["buffer"]):
                self.assertIn(value, said)

    def test_a_repeated_explanation_is_folded(self):
        said, _ = self.explain("transition")
        self.assertEqual(re.findall("RESET to INIT needs IBV_QP_ACCESS_FLAGS(.*)", said),
                         ["", " (10 times)", " (100 times)", " (200 times)"])

    def test_each_hang_is_explained_in_one_line(self):
        rnr = r"send 0x2a has waited for 3 s, since QP .* has no receive posted"
        hangs = [(self.start(options, MISTAKES, mistake), text) for options, mistake, text in (
            (LINKS[0], "endless_rnr", rnr), (LINKS[1], "endless_rnr", rnr),
            ([], "unacknowledged_qp_event", "ibv_destroy_qp waits for 1 .* ibv_ack_async_event"),
            ([], "unacknowledged_cm_event", "rdma_destroy_id waits for .* rdma_ack_cm_event"))]
        for process, _ in hangs:
            process.wait_until(lambda: process.output)
        for process, text in hangs:
            self.assertRegex(process.output, rf"\Aanyrdma\[\d+\]: .*{text}.*\n\Z")

    def test_rate_limit(self):
        said, _ = self.explain("many_refusals")
        self.assertIn("not shown", said)
        self.assertLess(len(said.splitlines()), 200)

    def test_unreachable_peer(self):
        for link in LINKS:
            said, seen = self.explain("unreachable", link)
            self.assertEqual(seen["status"], "12")
            self.assertRegex(said, f"{seen['from']}.*127.0.0.1.*{seen['to']}.*127.0.0.1")

    def test_receives(self):
        for link in LINKS:
            self.assertRegex(self.explain("short_receive", link)[0], "receive 0x3 holds 10 .* 200")
            self.assertRegex(self.explain("no_receive", link)[0], "no receive.*rnr_retry")

    def test_busy_names_the_users(self):
        said, seen = self.explain("busy")
        cq, pd = said.splitlines()
        self.assertRegex(cq, f"this CQ: it is still used by QP {seen['qp']}$")
        self.assertRegex(pd, f"this PD: .*QP {seen['qp']}.*memory region {seen['lkey']} .65536 bytes")

    def test_failed_connection(self):
        self.need("rping")
        said = self.run_with([], "rping", "-c", "-a", "127.0.0.1", "-p", 7000, status=None).stderr
        self.assertRegex(said, "127.0.0.1:7000 failed: nobody listens")

    def test_log_file(self):
        log = self.folder() / "log"
        for _ in range(2):
            self.assertEqual(self.explain("lkey", ["--log-file", log])[0], "")
        self.assertEqual(len(re.findall(r"^anyrdma\[\d+\]: .*0xbad00", log.read_text(), re.M)), 2)
        self.assertEqual(self.explain("lkey", ["--log", "off"])[0], "")
        refusal = self.run_with(["--log-file", log / "below"], "true", status=2)
        self.assertIn("cannot log to", refusal.stderr)


if __name__ == "__main__":
    probing.main()
