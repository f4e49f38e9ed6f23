"""A profile is reported and enforced, however its text was saved."""

import errno
import re

import hosts
import probing

SMALL = """# An adapter with little of everything.
max_sge: 3
max_qp_wr = 200
max_inline_data: 16
active_mtu: 1024
atomic_cap: ATOMIC_NONE
general_odp_caps:
max_locked_memory: 100000
"""


class Profiles(probing.TestCase):
    def profile(self, content):
        path = self.folder() / "profile"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ["--profile", path]

    def describe(self, options):
        return self.run_with(options, "ibv_devinfo", "-v").stdout

    def test_limits_are_enforced(self):
        steps = ("sges=3", "sges=4", "depth=200", "depth=201", "inline=16", "inline=17", "regions",
                 "paged_regions", "try_atomic")
        self.assertEqual(sum(self.script([], *steps), []), [0] * 9)
        self.assertEqual(sum(self.script(self.profile(SMALL), *steps), []),
                         [0, errno.EINVAL] * 3 + [errno.ENOMEM, errno.EOPNOTSUPP, errno.EINVAL])
        self.assertRegex(self.describe(self.profile(SMALL)), r"active_mtu:\s+1024")
        self.run_with(self.profile("max_mtu: 512"), probing.SCRIPT, status=1)

    def test_shipped(self):
        for name, sges in (("connectx-3", 32), ("connectx-5", 30), ("e810", 6), ("qedr", 4)):
            options = ["--profile", name]
            self.assertRegex(self.describe(options), rf"max_sge:\s+{sges}\n")
            hosts.finish_pair(*self.start_rping(options, options, "-C", 2))
        said = self.describe(["--profile", "e810"])
        self.assertIn("ATOMIC_NONE", said)
        self.assertNotRegex(said, r"\tXRC\n|ODP_SUPPORT")

    def test_pasted_output(self):
        saved = self.describe(["--profile", "e810"])
        forms = {
            "as it is": saved,
            "windows": ("\ufeff" + saved.replace("\n", "\r\n")).encode("utf-16-le"),
            "web page": saved.replace("\t", "\u00a0"),
            "one line": " ".join(saved.split()),
            "mail": "Hello, here it is:\n" + re.sub("(?m)^", "> ", saved),
            "parallel shell": re.sub("(?m)^", "node7: ", saved),
            "terminal": "me@host:~# ibv_devinfo -v\n" + re.sub(r"(\w+):", "\033[1m\\1\033[0m:", saved),
            "colours by tput": re.sub(r"(\w+):", "\033[1m\\1\033(B\033[m\033[?25h:", saved),
            "colours on windows": re.sub(r"(\w+):", "\033[1m\\1\033[0m:", saved).encode("utf-16"),
            "with a larger device": self.describe([]) + saved,
        }
        for name, content in forms.items():
            self.assertEqual(self.describe(self.profile(content)), saved, name)

    def test_bad_profiles_are_refused(self):
        brief = self.run_with([], "ibv_devinfo").stdout
        for content, text in (("max_qp: 5\nmax_sge: many", "line 2: invalid value 'many' for max_sge"),
                              ("\n\nmax_sgee: 3", "line 3: unknown key 'max_sgee'"),
                              ("max_qp_wr: 16,384", "line 1"), ("max_mtu: 1500", "line 1"),
                              ("max_qp_wr: 16\u00a0384", "line 1"), ("max_cqe: 1 << 20", "line 1"),
                              ("max_locked_memory: 64 MiB", "in digits alone"),
                              ("max_sge 4", "line 1"), ("", "no limits"), (brief, "ibv_devinfo -v")):
            self.assertIn(text, self.run_with(self.profile(content), "true", status=2).stderr)
        self.assertIn("connectx-5", self.run_with(["--profile", "cx5"], "true", status=2).stderr)


if __name__ == "__main__":
    probing.main()
