/* Programs whose address attributes are out of range. */
#include <string.h>

#include "end.h"
#include "partners.h"

/* After NVSHMEM 21: it sets the fields that it knows, and static_rate keeps what was there. */
static void address_not_cleared(bool mended)
{
    struct end end = open_end((struct plan){.type = IBV_QPT_UD});
    const struct ibv_ah_attr known = path_from(&end.port, 0, &end.peer);
    struct ibv_ah_attr attr;

    memset(&attr, 0xa7, sizeof(attr)); /* what an earlier call left on the stack */
    if (mended)
        memset(&attr, 0, sizeof(attr));
    attr.grh = known.grh;
    attr.dlid = known.dlid;
    attr.sl = known.sl;
    attr.src_path_bits = known.src_path_bits;
    attr.is_global = known.is_global;
    attr.port_num = known.port_num;

    struct ibv_ah *ah = ibv_create_ah(end.pd, &attr);
    EXPECT(ah, "ibv_create_ah failed");
    CHECK_OK(ibv_destroy_ah(ah));
    close_end(&end);
}

static void stand_by(bool mended UNUSED)
{
    struct end end = open_end((struct plan){.type = IBV_QPT_UD});

    close_end(&end);
}

/* Connects again with a flow label that is a hash of 32 bits, for a field that has 20. */
static void flow_label_too_wide(bool mended)
{
    struct end end = open_end((struct plan){0});
    struct ibv_qp_attr attr = usual_qp_attr(&end.port, 0, end.peer.psn, &end.peer);
    const uint32_t hash = 0x5bd1e995;

    attr.ah_attr.grh.flow_label = hash;
    if (mended)
        attr.ah_attr.grh.flow_label &= IB_GRH_FLOWLABEL_MASK;
    CHECK_OK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
    bring_up(end.qp, attr);
    meet();
    post(&end, (struct request){.opcode = IBV_WR_RDMA_READ});
    await_sent(&end, 1);
    expect_message(&end.slots[0], 1);
    close_end(&end);
}

const struct program address_programs[] = {
    {"address_not_cleared", address_not_cleared, stand_by},
    {"flow_label_too_wide", flow_label_too_wide, lend_memory},
    {0},
};
