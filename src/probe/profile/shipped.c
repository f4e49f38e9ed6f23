/* What owners of these adapters have published. A figure with no source is left out. */
#include "probe/profile/shipped.h"

#define NO_PAGING "general_odp_caps: "

/*
 * What the published output for recent ConnectX adapters has in common, as in openucx/ucx#8139,
 * #9212, #10317 and #10430.
 */
#define CONNECTX                                                                           \
    "hca_id: mlx5_0 vendor_id: 0x02c9 hw_ver: 0 max_qp_wr: 32768 max_sge: 30 "             \
    "max_sge_rd: 30 max_cqe: 4194303 max_qp_rd_atom: 16 max_qp_init_rd_atom: 16 "          \
    "atomic_cap: ATOMIC_HCA max_mcast_grp: 2097152 max_mcast_qp_attach: 240 "              \
    "max_srq_wr: 32767 max_srq_sge: 31 uc_odp_caps: NO SUPPORT ud_odp_caps: SUPPORT_SEND " \
    "max_cq_count: 65535 max_cq_period: 4095 max_msg_sz: 0x40000000 "

const struct ar_shipped_profile ar_shipped_profiles[] = {
    /* claudebarthels/infinity#5 */
    {"connectx-3",
     "hca_id: mlx4_0 fw_ver: 2.33.5100 vendor_id: 0x02c9 vendor_part_id: 4099 hw_ver: 0 "
     "board_id: MT_1080120023 max_qp: 131000 max_qp_wr: 16351 device_cap_flags: 0x057e9c66 "
     "max_sge: 32 max_sge_rd: 30 max_cq: 65408 max_cqe: 4194303 max_mr: 524032 max_pd: 32764 "
     "max_qp_rd_atom: 16 max_res_rd_atom: 2096000 max_qp_init_rd_atom: 128 "
     "atomic_cap: ATOMIC_HCA max_mcast_grp: 8192 max_mcast_qp_attach: 248 "
     "max_total_mcast_qp_attach: 2031616 max_srq: 65472 max_srq_wr: 16383 "
     "max_srq_sge: 31 " NO_PAGING},
    /* open-mpi/ompi#6137 */
    {"connectx-5", CONNECTX "fw_ver: 16.23.1020 vendor_part_id: 4119 board_id: MT_0000000008 "
                            "max_qp: 262144 device_cap_flags: 0xe5721c36 max_res_rd_atom: 4194304"},
    /*
     * openucx/ucx#10317, with the board of deepseek-ai/DeepEP#38. The flags are those that the
     * others have in common, and the rate is the adapter's highest.
     */
    {"connectx-7", CONNECTX "fw_ver: 28.39.2048 vendor_part_id: 4129 board_id: MT_0000000838 "
                            "device_cap_flags: 0x21321c36 active_width: 4X "
                            "active_speed: 100.0 Gbps"},
    /* deepseek-ai/3FS#192 */
    {"e810", "hca_id: irdma0 fw_ver: 1.74 vendor_id: 0x8086 vendor_part_id: 5522 hw_ver: 0x2 "
             "max_mr_size: 0x200000000000 max_qp: 4092 max_qp_wr: 8127 "
             "device_cap_flags: 0x01221000 max_sge: 6 max_sge_rd: 6 max_cq: 8189 max_cqe: 1048574 "
             "max_mr: 4194301 max_pd: 262141 max_qp_rd_atom: 8 max_qp_init_rd_atom: 8 "
             "atomic_cap: ATOMIC_NONE max_mcast_grp: 4096 max_mcast_qp_attach: 8 "
             "max_total_mcast_qp_attach: 32768 max_ah: 131072 max_srq: 0 "
             "completion_timestamp_mask: 0 hca_core_clock: 0 " NO_PAGING},
    /* openucx/ucx#5148 */
    {"qedr", "hca_id: qedr0 fw_ver: 8.37.7.0 vendor_id: 0x1077 vendor_part_id: 32880 hw_ver: 0 "
             "max_mr_size: 0x10000000000 max_qp: 8568 max_qp_wr: 32767 "
             "device_cap_flags: 0x00209080 max_sge: 4 max_sge_rd: 4 max_cq: 17136 "
             "max_cqe: 8388480 max_mr: 131070 max_pd: 65536 max_qp_rd_atom: 32 "
             "max_qp_init_rd_atom: 32"},
    /*
     * The sizes of uccl-project/uccl#250, and the firmware and messages of openucx/ucx#11048 and
     * #11121. The part (BCM57508), its SGEs and the features are from the driver, bnxt_re.
     */
    {"broadcom",
     "hca_id: bnxt_re0 fw_ver: 231.0.154.0 vendor_id: 0x14e4 vendor_part_id: 5968 max_qp: 131073 "
     "max_qp_wr: 4351 device_cap_flags: 0x01225d81 max_sge: 6 max_sge_rd: 6 max_cq: 65536 "
     "max_cqe: 8388607 max_qp_rd_atom: 126 max_qp_init_rd_atom: 126 max_mcast_grp: 0 "
     "max_msg_sz: 0x40000000 " NO_PAGING},
    {0},
};
