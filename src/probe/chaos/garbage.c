#include "probe/chaos/garbage.h"

static void spoil_source(struct ibv_wc *wc, uint64_t roll)
{
    wc->src_qp = (uint32_t)(roll >> 8) | 0xd0000000;
    wc->slid = (uint16_t)(roll >> 16) | 0xc000;
    wc->sl = (uint8_t)(roll >> 24) | 0x80;
    wc->dlid_path_bits = (uint8_t)(roll >> 32) | 0x80;
}

/* Drivers leave the field as it was, so mostly it is another completion's. It is never right. */
static enum ibv_wc_opcode wrong_opcode(enum ibv_wc_opcode right, uint64_t roll)
{
    if (roll % 4 == 0)
        return (enum ibv_wc_opcode)(0x40 | (roll >> 8 & 0x9f));
    if (right & IBV_WC_RECV)
        return roll % 4 == 1 ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
    return IBV_WC_RECV;
}

void ar_chaos_spoil(struct ibv_wc *wc, const struct ar_qp *qp, uint64_t roll)
{
    const uint32_t large = (uint32_t)(roll >> 32) | 0x40000000;
    const bool is_receive = wc->opcode & IBV_WC_RECV;

    /* Of a failure, only wr_id, status, qp_num and vendor_err mean anything. */
    if (wc->status != IBV_WC_SUCCESS) {
        wc->opcode = wrong_opcode(wc->opcode, roll);
        wc->wc_flags = (uint32_t)(roll >> 40) & 0xff;
        wc->byte_len = wc->imm_data = large;
        wc->pkey_index = (uint16_t)large | 0x8000;
        spoil_source(wc, roll);
        return;
    }
    if (!qp || qp->matcher)
        return;
    if (!is_receive && wc->opcode != IBV_WC_RDMA_READ && wc->opcode != IBV_WC_COMP_SWAP &&
        wc->opcode != IBV_WC_FETCH_ADD)
        wc->byte_len = large;
    if (!(wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)))
        wc->imm_data = large;
    if (!is_receive || qp->type != IBV_QPT_UD)
        spoil_source(wc, roll);
    wc->pkey_index = (uint16_t)large | 0x8000; /* only QP 1 has one */
}
