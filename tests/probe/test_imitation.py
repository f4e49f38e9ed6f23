"""--imitate takes on the identities in a paste, and the limit on locked memory."""

import os
import re
import resource
from errno import ENOMEM, EPERM
from pathlib import Path

import hosts
import pastes
import probing
from harness import ANYRDMA
from pastes import device, port, values

CAP_IPC_LOCK = 14
INITIAL_USER_NAMESPACE = "user:[4026531837]"
SHIPPED = {"connectx-3": ("mlx4_0", "0x02c9", "4099"), "connectx-5": ("mlx5_0", "0x02c9", "4119"),
           "connectx-7": ("mlx5_0", "0x02c9", "4129"), "e810": ("irdma0", "0x8086", "5522"),
           "qedr": ("qedr0", "0x1077", "32880"), "broadcom": ("bnxt_re0", "0x14e4", "5968")}
INFINIBAND = port(layer="InfiniBand", width="4X (2)", speed="200.0 Gbps (256)", table=8,
                  gids=["fe80:0000:0000:0000:0200:00ff:fe00:0001"])
NODE = (device("mlx5_2", ports=[INFINIBAND]) + device("mlx5_bond_0", sges=20) +
        device("rocep1s0", "0x8086", 5522, sges=6, ports=[port(table=32, mtu=1024, gids=[])]))


class Imitation(pastes.TestCase):
    def imitate(self, content, *options):
        return self.describe(["--imitate", self.saved(content), *options])

    def assert_values(self, said, **expected):
        self.assertEqual({key: values(said, key) for key in expected}, expected)

    def refusal(self, content):
        return self.run_with(["--imitate", self.saved(content)], "true", status=2).stderr

    def need_locked_memory(self, size):
        hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        if 0 <= hard < size:
            self.skipTest("the hard limit on locked memory is too low")
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))

    def test_the_kit_and_rdma_cm_work_as_each_adapter(self):
        self.need_locked_memory(8 << 20)
        for name in SHIPPED:
            options = ["--imitate", name]
            self.run_with(options, ANYRDMA, "perf", "channel-bw", "-s", "8,64K", "-n", 50,
                          "--warmup", 0, "--verify")
            hosts.finish_pair(*self.start_rping(options, options, "-C", 2))

    def test_shipped(self):
        for name, (hca_id, vendor, part) in SHIPPED.items():
            said = self.describe(["--imitate", name])
            self.assert_values(said, hca_id=[hca_id], vendor_id=[vendor], vendor_part_id=[part])
            self.assertEqual(self.imitate(said), said, name)

    def test_a_whole_node(self):
        self.assert_values(
            self.imitate(NODE), hca_id=["mlx5_2", "mlx5_bond_0", "rocep1s0"],
            fw_ver=["20.1.2"] * 3, hw_ver=["0xA"] * 3, vendor_id=["0x02c9", "0x02c9", "0x8086"],
            link_layer=["InfiniBand", "Ethernet", "Ethernet"], gid_tbl_len=["8", "255", "32"],
            active_width=["4X (2)", "2X (16)", "2X (16)"], max_sge_rd=["30", "20", "6"],
            active_mtu=["4096 (5)", "4096 (5)", "1024 (3)"])

    def test_speed_beyond_eight_bits(self):
        self.assertEqual(self.figures(["--imitate", self.saved(NODE)], "speeds",
                                      env={"VERBS_TEST_DEVICE": "mlx5_2"}), [128, 256])
        newer = device(ports=[port(speed="invalid speed (128)")])
        self.assertRegex(self.imitate(newer), r"active_speed:.*\(128\)")

    def test_with_other_options(self):
        self.assert_values(self.imitate(NODE, "--link-layer", "ethernet", "--devices", 4),
                           hca_id=["mlx5_2", "mlx5_bond_0", "rocep1s0", "rocep1s1"],
                           link_layer=["Ethernet"] * 4, gid_tbl_len=["256", "255", "32", "32"],
                           max_sge_rd=["30", "20", "6", "6"])
        lesser = self.saved(device("qedr0", "1", sges=25))
        self.assert_values(self.imitate(NODE, "--profile", lesser),
                           hca_id=["mlx5_2", "mlx5_bond_0", "rocep1s0"],
                           max_sge_rd=["25", "20", "6"])
        self.assert_values(self.describe(["--profile", self.saved(NODE)]), hca_id=["anyrdma0"],
                           link_layer=["Ethernet"], max_sge_rd=["6"], gid_tbl_len=["32"])

    def test_layout_of_gids(self):
        local, untyped = "fe80::1, RoCE v2", "fe80:0000:0000:0000:0000:0000:0000:0001"
        both, one = ["v1", "v2", "v1", "v2"], ["v2", "v2"]
        for vendor, gids, types in (("0x1", pastes.V1_AND_V2, both), ("0x1", [untyped] * 2, both),
                                    ("0x02c9", [], both), ("0x02c9", [local], one),
                                    ("0x8086", [], one),
                                    ("0x02c9", [untyped, "0000:0000:0000:0001"], one)):
            said = self.imitate(device("dev0", vendor, ports=[port(gids=gids)]))
            found = re.findall(r"GID\[.*\]:\s+(\S+), RoCE (v\d)", said)[:len(types)]
            self.assertEqual([kind for _, kind in found], types, (vendor, gids))
            self.assertRegex(f"{found[0][0]} {found[-1][0]}", r"^fe80:.* ::ffff:")

    def test_the_first_active_port_is_taken(self):
        down = port(state="PORT_DOWN (1)", layer="InfiniBand", mtu=512)
        for ports, layer, mtu in (([down, port(2), INFINIBAND], "Ethernet", "4096 (5)"),
                                  ([down, port(2, "PORT_DOWN (1)")], "InfiniBand", "512 (2)")):
            self.assert_values(self.imitate(device(ports=ports)), phys_port_cnt=["1"],
                               state=["PORT_ACTIVE (4)"], link_layer=[layer], active_mtu=[mtu])

    def test_pastes_that_lack_something(self):
        brief = self.run_with(["--imitate", self.saved(NODE)], "ibv_devinfo").stdout
        iwarp = device("cxgb4_0", "0x1425", transport="iWARP (1)", ports=[port(table=1, gids=[])])
        for content, names, warning in (
                (brief, ["mlx5_2", "mlx5_bond_0", "rocep1s0"], "rocep1s0 has no limits"),
                (brief + NODE, ["mlx5_2", "mlx5_bond_0", "rocep1s0"], ""),
                (device().partition("\n")[2], ["mlx5_0"], ""), ("max_sge: 3", ["anyrdma0"], ""),
                (iwarp, ["cxgb4_0"], "cxgb4_0 is imitated with RoCE"),
                (INFINIBAND + device(), ["mlx5_0"], "the end of another device"),
                (device().replace("20.1.2", "<secret>"), ["mlx5_0"], "ignoring '<secret>'")):
            result = self.run_with(["--imitate", self.saved(content)], "ibv_devinfo", "-v")
            self.assertEqual(values(result.stdout, "hca_id"), names)
            self.assertEqual(values(result.stdout, "link_layer")[-1], "Ethernet")
            self.assertRegex(result.stderr, warning or r"\A\Z")

    def test_lines_at_the_top_hold_for_every_device(self):
        self.assert_values(self.imitate("max_sge: 9\nlink_layer: InfiniBand\n" + NODE),
                           max_sge_rd=["9", "9", "6"], link_layer=["InfiniBand"] * 3)

    def test_refusals(self):
        many = [device(f"mlx5_{number}") for number in range(17)]
        self.assertEqual(len(values(self.imitate("".join(many[:16])), "hca_id")), 16)
        self.assertIn("more than 16 devices; leave out mlx5_16", self.refusal("".join(many)))
        self.describe(["--profile", self.saved("".join(many) + device("a/b"))])
        for name in ("../x", "a/b", ".x", "x" * 64, "a\\b", "$(x)"):
            self.assertIn("line 1: invalid value", self.refusal(device(name)))
        self.assertIn("no name", self.refusal(device("") + device()))
        self.assertIn("ibv_devinfo -v", self.refusal(""))
        opened = self.run_with([], "env", "ANYRDMA_IMITATE=cx5", "ibv_devinfo", status=None)
        self.assertRegex(opened.stderr, "stays closed: imitate 'cx5': .* connectx-7")

    def test_every_process_gets_it(self):
        path = self.saved(NODE)
        expected = self.run_with(["--log", "info", "--imitate", path], "ibv_devinfo", "-v")
        for source in ("<(cat paste)", "paste"):
            script = f"""cd "$1"; "$0" run --log info --imitate {source} -- sh -c \\
                         'cd /; "$0" run ibv_devinfo -v' "$0" """
            result = self.call("bash", "-c", script, ANYRDMA, path.parent)
            self.assertEqual(result.stdout, expected.stdout)
            self.assertEqual(*(re.findall("ignored.*", it.stderr) for it in (result, expected)))

    def test_locked_memory(self):
        self.need_locked_memory(1 << 20)
        self.need_namespaces()
        options = ["--imitate", self.saved("hca_id: anyrdma0 max_sge: 3"), "--devices", 2]
        free, limited = [0] * 7, [0, 0, ENOMEM, 0, 0, 0, EPERM]
        # The capability counts for nothing in a user namespace.
        result = self.run_with(options, "unshare", "-Ur", pastes.FIGURES, "locked_memory")
        self.assertEqual([int(word) for word in result.stdout.split()], limited)
        self.assertIn("'ulimit -l' is", result.stderr)
        capabilities = int(values(Path("/proc/self/status").read_text(), "CapEff")[0], 16)
        is_exempt = (capabilities >> CAP_IPC_LOCK & 1 and
                     os.readlink("/proc/self/ns/user") == INITIAL_USER_NAMESPACE)
        self.assertEqual(self.figures(options, "locked_memory"), free if is_exempt else limited)
        result = self.run_with(["--profile", "connectx-5"], "unshare", "-Ur", pastes.FIGURES,
                               "locked_memory")
        self.assertEqual(result.stdout.split(), ["0"] * 7)


if __name__ == "__main__":
    probing.main()
