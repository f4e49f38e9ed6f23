"""`anyrdma perf` on the mock of a Broadcom adapter."""

import json

import harness
from harness import BUILD


class Perf(harness.TestCase):
    def perf(self, arguments, **more):
        """The mock must come before the device's library, which `anyrdma run` puts first."""
        return self.with_device("sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"',
                                BUILD / "tests/mock_bnxt_re.so",
                                BUILD / "libexec/anyrdma/anyrdma-perf", *arguments.split(),
                                "-n", 40, "--verify", "--json", **more)

    def test_perf_uses_what_is_granted(self):
        report = json.loads(self.perf("send-lat -s 96,128 -q 2 --no_lock").stdout)
        self.assertEqual((report["inline"], report["lock_free"]), (96, "Unsupported"))
        self.assertEqual([result["messages"] for result in report["results"]], [40, 40])
        self.assertEqual(json.loads(self.perf("send-lat --inline 20").stdout)["inline"], 20)
        self.assertEqual(json.loads(self.perf("channel-lat").stdout)["results"][0]["messages"], 40)

    def test_perf_names_what_is_refused(self):
        for arguments, text in (("send-lat --inline 97", "97 bytes inline"),
                                ("send-lat -c uc", "no UC QP"),
                                ("send-lat --poll extended", "no extended CQs")):
            self.assertIn(text, self.perf(arguments, status=1).stderr)


if __name__ == "__main__":
    harness.main()
