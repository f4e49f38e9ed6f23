"""--strict finds each mistake, and nothing in correct programs."""

import re

import hosts
import probing
from harness import SOURCE
from probing import LINKS, MISTAKES

STRICT = ["--strict"]


class Strict(probing.TestCase):
    def finds(self, mistake, check, text, options=()):
        result = self.run_with([*STRICT, *options], MISTAKES, mistake, status=86)
        self.assertEqual(set(re.findall(r"strict: ([a-z-]+):", result.stderr)), {check})
        self.assertRegex(result.stderr, text)
        return result

    def test_terms_of_a_connection(self):
        self.finds("psn", "psn", "sq_psn 0x6, .* rq_psn 0x5")
        self.finds("mtu", "mtu", "path_mtu 1024, .* 512")
        self.finds("read_depth", "read-depth", "max_rd_atomic 8, .* max_dest_rd_atomic 2")

    def test_address_without_gid(self):
        self.finds("gid", "gid", "ibv_modify_qp: the address has no GID")
        self.run_with([*STRICT, "--link-layer", "ib"], MISTAKES, "gid")

    def test_memory_and_queues(self):
        for link in LINKS:
            self.finds("buffer", "buffer", "100 bytes at 0x.* request 0x2a", link)
            self.assertEqual(self.run_with(STRICT + link, MISTAKES, "unmapped").stderr, "")
            self.assertEqual(self.finds("unmapped_send", "unmapped", "request 0x7", link).stdout,
                             "status 4\n")
            self.finds("cq_size", "cq-size", "7 entries is owed 8", link)

    def test_a_finding_names_the_line(self):
        lines = (SOURCE / "tests/probe/mistakes.c").read_text().splitlines()
        said = self.finds("buffer", "buffer", r"#0 ibv_post_send at verbs.h|#0 pair_post").stderr
        frames = re.findall(r"#\d+ (\w+) at mistakes.c:(\d+)", said)
        self.assertEqual([function for function, _ in frames], ["buffer", "main"])
        self.assertIn("pair_post(pair, IBV_WR_RDMA_WRITE, 100, 0x2a)", lines[int(frames[0][1]) - 1])

    def test_a_program_without_debugging_information_has_function_names(self):
        self.need("strip")
        stripped = self.folder() / "stripped"
        self.call("strip", "--strip-debug", "-o", stripped, MISTAKES)
        self.assertRegex(self.run_with(STRICT, stripped, "buffer", status=86).stderr,
                         r"#\d buffer in stripped\+0x")

    def test_a_key_that_a_cache_keeps_is_no_finding(self):
        self.assertEqual(self.run_with(STRICT, MISTAKES, "cached_key").stderr, "")

    def test_a_held_request_leaves_before_the_process_ends(self):
        capture = self.folder() / "capture"
        self.run_with([*STRICT, "--capture", capture], MISTAKES, "send_and_leave")
        self.assertGreater(capture.stat().st_size, 24 + 100)

    def test_two_threads(self):
        self.finds("threads", "threads", "thread domain, in ibv_post_send and in ibv_post_recv")
        self.finds("threads_bind", "threads", "in ibv_post_send and in ibv_bind_mw")
        self.finds("threads_tags", "threads", "in ibv_post_send and in ibv_post_srq_ops")

    def test_leaks_and_exit_status(self):
        result = self.finds("leak", "leak", "2 QPs, 1 memory region, 2 CQs, 1 PD", ["--strict=all"])
        self.assertEqual(result.stdout, "buffered output\n")
        warning = self.run_with(STRICT, MISTAKES, "leak").stderr
        self.assertRegex(warning, r"warning: leak: .*\n.* one QP was created at:\n.*#0 pair_open")
        self.assertNotIn("strict:", warning)
        self.assertIn("1 finding", self.run_with(["--strict=warn"], MISTAKES, "buffer").stderr)
        self.assertNotIn("leak:", self.run_with(STRICT, MISTAKES, "leak_and_fail", status=3).stderr)
        for options, mistake in (([], "leak"), (STRICT, "late_cleanup"), (STRICT, "none"),
                                 ([*STRICT, "--strict-skip", "mtu,leak"], "leak")):
            self.assertEqual(self.run_with(options, MISTAKES, mistake).stderr, "")
        self.assertIn("'leek'", self.run_with(["--strict-skip", "gid,leek"], "true", status=2).stderr)

    def test_stock_pingpongs_are_clean(self):
        for program, *more in (("rc",), ("rc", "-e"), ("rc", "-N"), ("uc",), ("ud",), ("srq",)):
            pair = self.start_pair(STRICT, STRICT, f"ibv_{program}_pingpong", "-g0", "-n40", *more)
            self.assertNotIn("strict", "".join(hosts.finish_pair(*pair)))

    def test_stock_rping_is_clean(self):
        for link in LINKS:
            pair = self.start_rping(STRICT + link, STRICT + link, "-C", 50, "-V")
            self.assertNotIn("strict", "".join(hosts.finish_pair(*pair)))


if __name__ == "__main__":
    probing.main()
