"""Text in the layout of `ibv_devinfo -v`, for adapters that the tests make up."""

import re

import probing
from harness import BUILD

FIGURES = BUILD / "bin/probe_figures"
V1_AND_V2 = ("fe80:0000:0000:0000:0200:00ff:fe00:0001, RoCE v1", "fe80::200:ff:fe00:1, RoCE v2",
             "0000:0000:0000:0000:0000:ffff:c000:0201, RoCE v1", "::ffff:192.0.2.1, RoCE v2")
TAGS = "max_rndv_hdr_size: 48\nmax_num_tags: 5\nmax_ops: 6\nmax_sge: 1\nflags:\nIBV_TM_CAP_RC\n"
MODERATION = "cq moderation caps:\nmax_cq_count:\t500\nmax_cq_period:\t4095 us\n"
MEMORY = "maximum available device memory:\t8192Bytes\n"


def port(number=1, state="PORT_ACTIVE (4)", layer="Ethernet", mtu=4096, width="2X (16)",
         speed="50.0 Gbps (64)", table=255, gids=V1_AND_V2):
    return (f"\t\tport:\t{number}\n\t\t\tstate:\t{state}\nmax_mtu:\t4096 (5)\n"
            f"active_mtu:\t{mtu} (5)\nsm_lid:\t0\nlink_layer:\t{layer}\nmax_msg_sz:\t0x40000000\n"
            f"max_vl_num:\tinvalid value (0)\ngid_tbl_len:\t{table}\nactive_width:\t{width}\n"
            f"active_speed:\t{speed}\nphys_state:\tLINK_UP (5)\n" +
            "".join(f"\t\t\tGID[{index:3}]:\t\t{gid}\n" for index, gid in enumerate(gids)) + "\n")


def device(name="mlx5_0", vendor="0x02c9", part=4123, transport="InfiniBand (0)", sges=30,
           last=TAGS + MODERATION + MEMORY, ports=(port(),)):
    return f"""hca_id:\t{name}
\ttransport:\t\t\t{transport}
\tfw_ver:\t\t\t\t20.1.2
\tnode_guid:\t\t\t0200:00ff:fe00:0001
\tvendor_id:\t\t\t{vendor}
\tvendor_part_id:\t\t\t{part}
\thw_ver:\t\t\t\t0xA
\tboard_id:\t\t\tMT_0000000001
\tphys_port_cnt:\t\t\t{len(ports)}
\tmax_mr_size:\t\t\t0xffffffffffffffff
\tpage_size_cap:\t\t\t0xfffffffffffff000
\tmax_qp:\t\t\t\t262144
\tmax_qp_wr:\t\t\t32768
\tdevice_cap_flags:\t\t0xed721c36
\t\t\t\t\tXRC
\t\t\t\t\tUnknown flags: 0xC8400000
\tmax_sge:\t\t\t{sges}
\tmax_sge_rd:\t\t\t0
\tmax_pd:\t\t\t\t1000
\tmax_ee_rd_atom:\t\t\t0
\tmax_res_rd_atom:\t\t0
\tatomic_cap:\t\t\tATOMIC_HCA (1)
\tmax_ah:\t\t\t\t0
\tmax_pkeys:\t\t\t128
\tgeneral_odp_caps:
\t\t\t\t\tODP_SUPPORT
\trc_odp_caps:
\t\t\t\t\tSUPPORT_SEND
\t\t\t\t\tSUPPORT_READ
\t\t\t\t\tSUPPORT_SRQ
\tuc_odp_caps:
\t\t\t\t\tNO SUPPORT
\tud_odp_caps:
\t\t\t\t\tSUPPORT_SEND
\tcompletion timestamp_mask:\t\t\t0x7fffffffffffffff
\thca_core_clock:\t\t\t156250kHZ
\tdevice_cap_flags_ex:\t\t0x30000055ED721C36
\ttso_caps:
\t\tmax_tso:\t\t\t262144
{last}\tnum_comp_vectors:\t\t8
""" + "".join(ports)


def values(output, key):
    """What follows each such key."""
    return re.findall(rf"(?m)^\s*{key}:\s+(.*)", output)


class TestCase(probing.TestCase):
    def saved(self, content):
        path = self.folder() / "paste"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def describe(self, options):
        return self.run_with(options, "ibv_devinfo", "-v").stdout

    def figures(self, options, *step, **more):
        """The numbers that a step of figures.c prints."""
        return [int(word) for word in self.run_with(options, FIGURES, *step, **more).stdout.split()]
