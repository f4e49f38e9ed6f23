"""Each figure of a profile holds at its limit, and refuses one past it."""

from errno import EINVAL, ENOMEM, EOPNOTSUPP

import pastes
import probing
from pastes import device, values

RC, UC, UD, XRC_SEND = 2, 3, 4, 9
WRITE, SEND, READ, FETCH_AND_ADD = 0, 2, 4, 6
WITH_WRITE, WITH_SEND, WITH_FETCH_AND_ADD = 1, 4, 64
LOC_LEN_ERR, LOC_PROT_ERR, REM_ACCESS_ERR = 1, 4, 10


class Figures(pastes.TestCase):
    def check(self, profile, step, *cases, options=()):
        """Each case is the step's numbers, and what it must print."""
        source = self.saved(profile) if ":" in profile or " " in profile else profile
        for numbers, expected in cases:
            self.assertEqual(self.figures(["--profile", source, *options], step, *numbers),
                             expected, f"{profile[:60]}: {step} {numbers}")

    def reported(self, profile, *keys):
        said = self.describe(["--profile", self.saved(profile)])
        return [value for key in keys for value in values(said, key)]

    def test_objects(self):
        # The pair has two QPs, two CQs, a region and a PD.
        self.check("max_qp: 3 max_cq: 3 max_mr: 2 max_pd: 2 max_mw: 1 max_srq: 1", "objects",
                   ((), [0] * 6 + [ENOMEM] * 6))

    def test_sizes(self):
        self.check("max_cqe: 300 num_comp_vectors: 2 max_mr_size: 70000 gid_tbl_len: 9 "
                   "max_msg_sz: 2000", "sizes", ((300, 1, 70000, 8, 2000), [0] * 5),
                   ((301, 2, 70001, 9, 2001), [EINVAL] * 4 + [LOC_LEN_ERR]))

    def test_sges_of_a_read(self):
        profile = "max_sge: 4\nmax_sge_rd: 2"
        for link in probing.LINKS:
            self.check(profile, "sges", ((READ, 2), [0] * 3), ((READ, 3), [EINVAL] * 3),
                       ((WRITE, 4), [0] * 3), options=link)
        self.assertEqual(self.reported(profile, "max_sge_rd"), ["2"])

    def test_read_depth_in_each_direction(self):
        self.check("max_qp_rd_atom: 3\nmax_qp_init_rd_atom: 5", "read_depths", ((3, 5), [0, 0]),
                   ((4, 5), [EINVAL]), ((3, 6), [0, EINVAL]))
        self.check("max_qp_rd_atom: 5\nmax_qp_init_rd_atom: 3", "read_depths", ((5, 3), [0, 0]),
                   ((5, 4), [0, EINVAL]))

    def test_responder_resources(self):
        # The pair holds four.
        self.check("max_res_rd_atom: 10", "responder_resources", ((6,), [0] + [EINVAL, 0] * 3))
        self.check("max_res_rd_atom: 10", "read_depths", ((7, 0), [EINVAL]))
        self.assertEqual(self.reported("max_res_rd_atom: 10", "max_res_rd_atom"), ["10"])

    def test_zero_is_not_filled_in(self):
        keys = ("max_ah", "max_sge_rd", "max_res_rd_atom")
        zeros, nines = ("".join(f"{key}: {value}\n" for key in keys) for value in (0, 9))
        self.assertEqual(self.reported(zeros, *keys), self.reported("max_pd: 9", *keys))
        self.assertEqual(self.reported(zeros + nines + zeros, *keys), ["9"] * 3)

    def test_multicast(self):
        self.check("max_mcast_grp: 2", "multicast",
                   ((1, 11, 2, 3, 12, 1, 3, 11, 3), [0, 0, 0, ENOMEM, 0, 0, ENOMEM, 0, 0]))
        self.check("max_mcast_qp_attach: 2", "multicast",
                   ((1, 11, 21, 22, 1, 21), [0, 0, ENOMEM, 0, 0, 0]))
        self.check("max_total_mcast_qp_attach: 2", "multicast",
                   ((1, 12, 23, 1, 23), [0, 0, ENOMEM, 0, 0]))
        self.check("broadcom", "multicast", ((1,), [EOPNOTSUPP]))
        self.assertEqual(
            self.reported("max_mcast_grp: 2\nmax_mcast_qp_attach: 3\nmax_total_mcast_qp_attach: 4",
                          "max_mcast_grp", "max_mcast_qp_attach", "max_total_mcast_qp_attach"),
            ["2", "3", "4"])

    def test_inline_size_follows_the_driver(self):
        for profile, most in (("e810", 101), ("qedr", 256), ("broadcom", 96), ("connectx-7", 828),
                              ("vendor_id: 0x8086 vendor_part_id: 14290 max_sge: 3", 48),
                              ("hca_id: bnxt_re3 max_sge: 13", 208),
                              (device("irdma0", "0x8086", 5522) + "max_inline_data: 200", 200),
                              ("max_inline_data: 1000\n" + device() + device("mlx5_1"), 1000)):
            self.check(profile, "queue", ((RC, 1, 1, most), [0, 1, most]),
                       ((RC, 1, 1, most + 1), [EINVAL]))
        self.check("connectx-5", "queue", ((UD, 1, 1, 956), [0, 1, 956]),
                   ((UD, 1, 1, 957), [EINVAL]))

    def test_send_queue_of_mlx5(self):
        for shape, most, inline in (((RC, 1, 0), 8192, 60), ((RC, 1, 61), 6553, 124),
                                    ((RC, 30, 0), 2978, 508), ((UD, 1, 0), 16384, 60),
                                    ((XRC_SEND, 4, 0), 6553, 108),
                                    ((RC, 1, 0, WITH_SEND), 32768, 44),
                                    ((RC, 3, 0, WITH_WRITE), 16384, 92),
                                    ((RC, 2, 0, WITH_FETCH_AND_ADD), 16384, 76)):
            self.check("connectx-5", "queue", ((shape[0], most, *shape[1:]), [0, most, inline]),
                       ((shape[0], most + 1, *shape[1:]), [EINVAL]))
        self.check("connectx-5", "queue", ((RC, 100, 1, 64), [0, 102, 124]))
        self.check("hca_id: mlx5_0 max_qp_wr: 8192", "queue", ((RC, 2048, 1, 0), [0, 2048, 60]),
                   ((RC, 2049, 1, 0), [EINVAL]))

    def test_which_adapters_are_mlx5(self):
        for name, vendor, part, is_mlx5 in (("ibp6s0", "0x02c9", 4113, True),
                                            ("rocep1s0", "0x15b3", 41692, True),
                                            ("mlx5_0", "0x119f", 4123, True),
                                            ("ibp6s0", "0x02c9", 4103, False),
                                            ("mthca0", "0x02c9", 25204, False),
                                            ("dev0", "0x1234", 4119, False)):
            self.check(device("other0", "0x1") + device(name, vendor, part), "queue",
                       ((RC, 8193, 1, 0), [EINVAL] if is_mlx5 else [0, 16384, 48]))

    def test_srq(self):
        self.check("max_srq_wr: 10\nmax_srq_sge: 2", "srq", ((10, 2, 5), [0, 0]),
                   ((11, 2), [EINVAL]), ((10, 3), [EINVAL]))
        self.check("e810", "srq", ((1, 1), [EOPNOTSUPP]))
        self.check("connectx-5", "srq", ((8, 1, 16), [0, EOPNOTSUPP]))

    def test_tag_matching(self):
        self.check(device(), "tags", ((5, 6, 1), [0, 0]), ((6, 6, 1), [EINVAL]),
                   ((5, 7, 1), [EINVAL]), ((5, 6, 2), [0, EINVAL]))
        self.check(device(), "rendezvous", ((48,), [1]), ((49,), [0]))
        self.check(device(last="tag matching not supported\n"), "tags", ((1, 1, 1), [EOPNOTSUPP]))
        self.assertEqual(self.reported(device(), "max_rndv_hdr_size", "max_sge"), ["48", "30", "1"])

    def test_features_that_are_printed_only_if_present(self):
        self.check(device(), "moderation", ((500, 4095), [0]), ((501, 1), [EINVAL]),
                   ((1, 4096), [EINVAL]))
        self.check(device(), "device_memory", ((8193, 8188, 8, 4), [ENOMEM, 0, ENOMEM, 0]))
        without = device(last="tag matching not supported\n")
        self.check(without, "moderation", ((1, 1), [EOPNOTSUPP]))
        self.check(without, "device_memory", ((4,), [EOPNOTSUPP]))
        self.check(without.partition("\tnum_comp_vectors")[0], "device_memory", ((4,), [0]))

    def test_clocks(self):
        self.check(device(), "clocks", ((), [0, 0, 0]))
        self.check("completion_timestamp_mask not supported", "clocks",
                   ((), [EOPNOTSUPP, EOPNOTSUPP, 0]))
        self.check("core clock not supported", "clocks", ((), [0, EOPNOTSUPP, EOPNOTSUPP]))

    def test_capability_flags(self):
        for flags, expected in (("0x01220000", [0, 0, 0, 0]), ("0x00220000", [0, EOPNOTSUPP, 0, 0]),
                                ("0", [EOPNOTSUPP] * 3 + [0])):
            self.check(f"device_cap_flags: {flags}", "extensions", ((), expected))
        for profile in ("device_cap_flags_ex: 0x1221000", device()):
            self.check(profile, "extensions", ((), [0, 0, 0, EOPNOTSUPP]))

    def test_implicit_paging(self):
        self.check(device(), "implicit_paging", ((), [EOPNOTSUPP]))
        for profile in (device().replace("ODP_SUPPORT", "ODP_SUPPORT ODP_SUPPORT_IMPLICIT"),
                        "general_odp_caps: ODP_SUPPORT"):
            self.check(profile, "implicit_paging", ((), [0]))

    def test_paging_by_transport(self):
        cases = (((RC, SEND, 0), 0), ((RC, SEND, 1), LOC_PROT_ERR), ((RC, READ, 0), 0),
                 ((RC, READ, 1), 0), ((RC, WRITE, 0), LOC_PROT_ERR),
                 ((RC, WRITE, 1), REM_ACCESS_ERR), ((RC, FETCH_AND_ADD, 0), LOC_PROT_ERR),
                 ((RC, FETCH_AND_ADD, 1), REM_ACCESS_ERR), ((UC, SEND, 0), LOC_PROT_ERR),
                 ((UD, SEND, 0), 0), ((UD, SEND, 1), LOC_PROT_ERR))
        for link in (*probing.LINKS, ["--process-vm", "always"]):
            self.check(device(), "paging", *((numbers, [status]) for numbers, status in cases),
                       options=link)
        self.check("max_pd: 9", "paging", *((numbers, [0]) for numbers, _ in cases))
        options = ["--profile", self.saved(device())]
        said = self.run_with(options, pastes.FIGURES, "paging", UD, SEND, 1)
        self.assertIn("lack SUPPORT_RECV", said.stderr)

    def test_ignored_figures_are_listed(self):
        options = ["--profile", self.saved(device())]
        self.assertEqual(self.run_with(options, "ibv_devices").stderr, "")
        said = self.run_with([*options, "--log", "info"], "ibv_devices").stderr
        for pattern in (r"above anyrdma's own: max_qp ", r"filled in: max_ah max_sge_rd max_res",
                        r"ignored: .*fw_ver .*hca_core_clock", r"ignored: .*max_pkeys .*max_tso"):
            self.assertRegex(said, pattern)
        self.assertNotRegex(said, r"max_pd|max_sge\b|max_cq_period")


if __name__ == "__main__":
    probing.main()
