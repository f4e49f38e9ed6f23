/*
 * Each request has room for the largest that the QP could post, in blocks of 64 bytes, and
 * max_qp_wr counts those blocks. The sizes are those of rdma-core's providers/mlx5/verbs.c.
 */
#include "core/verbs/mlx5_queue.h"

#include <errno.h>

#include "base/log.h"

enum {
    BLOCK = 64,
    SEGMENT = 16, /* for control, a remote address, an atomic's operands, XRC, or an SGE */
    DATAGRAM_SEGMENT = 48,
    BIND_SEGMENTS = 176,
    INLINE_HEADER = 4,
};

static uint32_t header_bytes(const struct ibv_qp_init_attr_ex *init)
{
    const uint64_t opcodes =
        init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? init->send_ops_flags : UINT64_MAX;
    const uint32_t common = init->qp_type == IBV_QPT_XRC_SEND ? 2 * SEGMENT : SEGMENT;

    if (init->qp_type == IBV_QPT_UD)
        return common + DATAGRAM_SEGMENT;
    if (opcodes & (IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV))
        return common + BIND_SEGMENTS;
    if (opcodes & (IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD))
        return common + 2 * SEGMENT;
    if (opcodes &
        (IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ))
        return common + SEGMENT;
    return common;
}

static uint32_t request_bytes(uint32_t header, uint32_t sges, uint32_t inline_bytes)
{
    const uint32_t data = ar_max(sges * SEGMENT, inline_bytes ? INLINE_HEADER + inline_bytes : 0);

    return (uint32_t)ar_align_up(header + data, BLOCK);
}

/* The queue is a power of two in size. */
static uint32_t most_requests(const struct ar_limits *limits, uint32_t request)
{
    return ar_ceil_pow2(limits->send_blocks + 1) / 2 * BLOCK / request;
}

int ar_mlx5_fit_send_queue(const struct ar_limits *limits, const struct ibv_qp_init_attr_ex *init,
                           struct ibv_qp_cap *granted)
{
    const struct ibv_qp_cap *cap = &init->cap;
    const uint32_t header = header_bytes(init);
    const uint32_t request = request_bytes(header, cap->max_send_sge, cap->max_inline_data);

    if (!cap->max_send_wr)
        return 0;
    /* No query reports the limit on inline data, so programs find it by trying. */
    if (request > limits->request_bytes)
        return ar_decline(EINVAL, "cannot create a QP: max_inline_data is %u, above %u",
                          cap->max_inline_data, limits->request_bytes - header - INLINE_HEADER);
    if (cap->max_send_wr > most_requests(limits, request)) {
        const bool fits_without_inline =
            cap->max_send_wr <= most_requests(limits, request_bytes(header, cap->max_send_sge, 0));

        ar_log(fits_without_inline ? AR_LOG_INFO : AR_LOG_ERROR,
               "cannot create a QP: max_send_wr is %u, above %u: on mlx5, max_qp_wr counts blocks "
               "of 64 bytes, and with %u SGEs and %u inline bytes a request takes %u",
               cap->max_send_wr, most_requests(limits, request), cap->max_send_sge,
               cap->max_inline_data, request / BLOCK);
        return EINVAL;
    }
    granted->max_send_wr =
        ar_min(granted->max_send_wr, ar_ceil_pow2(cap->max_send_wr * request) / request);
    granted->max_inline_data =
        ar_min(ar_max(request - header, INLINE_HEADER) - INLINE_HEADER, limits->inline_bytes);
    return 0;
}
