/* The flush operation, which the headers have from rdma-core 45 on. */
#include "harness/harness.h"

#if VERBS_TEST_HAS_FLUSH

#define SIZE (64 * KIB)

static struct end *connect_for_flush(unsigned access)
{
    struct buffer *buffer = plain_buffer(SIZE);

    dev.extended = true;
    register_buffer(buffer, FULL_ACCESS | access);
    return CONNECT(.buffer = buffer, .more_ops = IBV_QP_EX_WITH_FLUSH,
                   .more_access = IBV_ACCESS_FLUSH_GLOBAL);
}

static enum ibv_wc_status flush(struct end *end, size_t length, uint8_t type, uint8_t level)
{
    ibv_wr_start(end->qp_ex);
    end->qp_ex->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_flush(end->qp_ex, (uint32_t)end->peer.memory.rkey, end->peer.memory.addr, length, type,
                 level);
    CHECK_OK(ibv_wr_complete(end->qp_ex));

    const struct ibv_wc wc = NEXT_WC(end->send_cq);
    CHECK(wc.status || wc.opcode == IBV_WC_FLUSH);
    return wc.status;
}

PAIR(earlier_writes_are_visible_afterwards)
{
    struct end *end = connect_for_flush(IBV_ACCESS_FLUSH_GLOBAL);

    if (initiator()) {
        POST(end, RDMA_WRITE, .length = SIZE, .unsignaled = true);
        CHECK_OK(flush(end, SIZE, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE));
        CHECK_OK(flush(end, 1, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR));
    } else {
        expect_from_peer(end, 0, SIZE, 0);
    }
}

PAIR(needs_its_right_and_its_range)
{
    struct end *plain = connect_for_flush(0);
    struct end *end = connect_for_flush(IBV_ACCESS_FLUSH_GLOBAL);

    if (initiator()) {
        CHECK_EQ(flush(plain, 8, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
        CHECK_EQ(flush(end, SIZE + 1, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
    }
}

#else

SOLO(is_in_the_headers)
{
    skip("these headers have no ibv_wr_flush");
}

#endif
