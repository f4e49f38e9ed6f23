"""A profile is reported and enforced, however its text was saved."""

import errno
import itertools
import re

import hosts
import pastes
import probing
from harness import ANYRDMA

SMALL = """# An adapter with little of everything.
max_sge: 3
max_qp_wr = 200
max_inline_data: 16
active_mtu: 1024
atomic_cap: ATOMIC_NONE
general_odp_caps:
max_locked_memory: 100000
"""


class Profiles(pastes.TestCase):
    def profile(self, content):
        return ["--profile", self.saved(content)]

    def test_limits_are_enforced(self):
        steps = ("sges=3", "sges=4", "depth=200", "depth=201", "inline=16", "inline=17", "regions",
                 "paged_regions", "try_atomic")
        self.assertEqual(sum(self.script([], *steps), []), [0] * 9)
        self.assertEqual(sum(self.script(self.profile(SMALL), *steps), []),
                         [0, errno.EINVAL] * 3 + [errno.ENOMEM, errno.EOPNOTSUPP, errno.EOPNOTSUPP])
        self.assertRegex(self.describe(self.profile(SMALL)), r"active_mtu:\s+1024")
        self.run_with(self.profile("max_mtu: 512"), probing.SCRIPT, status=1)

    def test_limits_count_afresh_in_a_forked_child(self):
        # The pair has one address handle of its own.
        steps = ("replies_to_datagrams=3", "groups")
        seen = self.script(self.profile("max_ah: 3"), *steps, "fork", "reopen", *steps, "exit")
        expected = [[0, 0, errno.ENOMEM], [256, 256, errno.ENOMEM]]
        self.assertEqual(seen, [*expected, [], [], *expected])

    def test_shipped(self):
        for name, sges in (("connectx-3", 32), ("connectx-5", 30), ("connectx-7", 30),
                           ("e810", 6), ("qedr", 4), ("broadcom", 6)):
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
            "old mac": saved.replace("\n", "\r"),
            "big-endian": ("\ufeff" + saved).encode("utf-16-be"),
            "no byte-order mark": saved.encode("utf-16-le"),
            "utf-32": saved.encode("utf-32"),
            "latin-1": ("# Gr\u00f6\u00dfe\n" + saved.replace("\t", "\u00a0")).encode("latin-1"),
            "root prompt, one line": "# ibv_devinfo -v " + " ".join(saved.split()),
            "build log": re.sub("(?m)^", "#5 0.3 ", saved),
            "with a larger device": self.describe([]) + saved,
        }
        for name, content in forms.items():
            self.assertEqual(self.describe(self.profile(content)), saved, name)

    def test_prompts(self):
        saved = self.describe(["--profile", "e810"])
        for prompt in ("$ ", "# ", "% ", "[root@node1 ~]# ", "user@host:~$ ", "root@host:/tmp# ",
                       "node1:~ # ", "(venv) me@host:~/max_qp$ ", "\u279c  ~ ",
                       "PS C:\\Users\\nina\\temp> ", "bash-5.1# "):
            for command in ("ibv_devinfo -v | grep max_sge", "ssh n ibv_devinfo -v|grep 'max_sge:'",
                            "ibv_devinfo -v | grep -e hca_id: -e max_sge:"):
                content = f"{prompt}{command}\n\tmax_sge:\t3\n\tmax_sge_rd:\t3\n{prompt}"
                self.assertEqual(self.sges(content), (3, ""), content)
            self.assertEqual(self.describe(self.profile(f"{prompt}ibv_devinfo -v\n{saved}{prompt}")),
                             saved, prompt)
        self.assertEqual(self.sges("max_sge: 3 # as ibv_devinfo says\nme@host:~$"), (3, ""))

    def test_grep_may_show_the_sges_of_tags(self):
        self.assertEqual(self.sges(2 * "max_sge: 30\nmax_sge_rd: 30\nmax_sge: 1\n"), (30, ""))

    def test_a_bad_value_of_a_minor_key_is_named(self):
        sges, said = self.sges("hca_id: x\nmax_sge: 3\nmax_mcast_grp: 8,192\nstate: unclear")
        self.assertEqual(sges, 3)
        self.assertRegex(said, r"^[^\n]*line 3: ignoring '8,192' for max_mcast_grp[^\n]*\n$")

    def test_variable_of_the_first_release(self):
        variable = ("inline:max_mr_size=18446744073709551615,max_qp=77,device_cap_flags=19009536,"
                    "atomic_cap=ATOMIC_HCA,general_odp_caps={},max_mtu=1024,max_locked_memory=99")
        for paging in ("", "ODP_SUPPORT"):
            said = self.describe(["--profile", variable.format(paging)])
            self.assertRegex(said, r"(?s)max_qp:\s+77\n.*ATOMIC_HCA.*max_mtu:\s+1024")
            self.assertEqual("ODP_SUPPORT_IMPLICIT" in said, bool(paging))

    def sges(self, content):
        """The max_sge that a profile gives, and what is said about the profile."""
        result = self.run_with(self.profile(content), "ibv_devinfo", "-v")
        return int(re.search(r"max_sge:\s+(\d+)", result.stdout)[1]), result.stderr

    def test_comments(self):
        for start in (self.describe(["--profile", "e810"]), "max_sge: 6\n"):
            for comment in ("# max_sge: 2", "\t#max_sge: 2", "max_qp: 99 # max_sge: 2",
                            "; max_sge: 2", "// max_sge: 2", "# max_sge: many", "# max_sgee: 2"):
                self.assertEqual(self.sges(f"{start}{comment}\n"), (6, ""), comment)
        self.assertEqual(self.sges("# hca_id: mlx5_0\n# max_sge: 2\nmax_qp: 99\n"), (32, ""))

    def test_lines_added_in_another_encoding(self):
        saved, line = self.describe([]), "max_sge: 2\n"
        for content in (saved.encode("utf-16") + line.encode(),
                        saved.encode() + line.encode("utf-16-le")):
            self.assertEqual(self.sges(content), (2, ""))

    def test_8_bit_lines_between_utf_16_parts(self):
        middles = ("max_sge: 2\n", "max_sge:  2\n", "\n# Gr\u00f6\u00dfe\r\nmax_sge: 2\r\n#\n")
        orders = ("utf-16-le", "utf-16-be")
        for first, last, mark, end, middle in itertools.product(orders, orders, ("", "\ufeff"),
                                                                ("\r\n", " "), middles):
            content = (f"\ufeff# \u9650: 3\nmax_qp: 77{end}".encode(first) + middle.encode() +
                       f"{mark}max_cq: 88\r\nmax_pd: 99".encode(last))
            self.assertRegex(self.describe(self.profile(content)),
                             r"(?s)max_qp:\s+77\n.*max_sge:\s+2\n.*max_cq:\s+88\n.*max_pd:\s+99\n",
                             content)

    def test_two_byte_orders(self):
        for end, start in itertools.product(("\n", " "), ("", "\ufeff", "# \u9650\n")):
            content = (f"\ufeffmax_qp: 77{end}".encode("utf-16-le") +
                       f"{start}max_sge: 2\n".encode("utf-16-be"))
            self.assertEqual(self.sges(content), (2, ""), content)

    def test_misspelt_keys_are_named(self):
        saved = self.describe([])
        number = saved.count("\n") + 1
        for line, key in (("max_sgee: 2", "max_sge"), ("max-sge = 2", "max_sge"),
                          ("Max SGE: 2", "max_sge"), ("mxa_sge 2", "max_sge"),
                          ("max_inline: 2", "max_inline_data")):
            sges, said = self.sges(saved + line)
            self.assertEqual(sges, 32)
            typed = line.rstrip(" :=2")
            self.assertRegex(said, rf"^anyrdma: profile '.*': line {number}: "
                                   rf"ignoring '{typed}'; did you mean {key}\?\n$")

    def test_a_pipe_reaches_every_process(self):
        for content in (SMALL, self.describe(["--profile", "connectx-3"]), self.describe([])):
            options = self.profile(content)
            script = """"$0" run --profile <(cat "$1") -- sh -c \\
                        'ibv_devinfo -v; "$0" run ibv_devinfo -v' "$0" """
            self.assertEqual(self.call("bash", "-c", script, ANYRDMA, options[1]).stdout,
                             2 * self.describe(options))

    def test_endless_input_is_refused(self):
        self.assertIn("limit of 1 MiB",
                      self.run_with(["--profile", "/dev/zero"], "true", status=2).stderr)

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
