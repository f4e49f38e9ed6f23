/* ibv_wr_flush. The headers have it from rdma-core 45 on, so what it needs is declared here. */
#include "harness/harness.h"

#define SIZE (64 * KIB)

enum {
    WITH_FLUSH = 1 << 11,       /* IBV_QP_EX_WITH_FLUSH */
    WC_FLUSH = 8,               /* IBV_WC_FLUSH */
    ACCESS_GLOBAL = 1 << 8,     /* IBV_ACCESS_FLUSH_GLOBAL */
    ACCESS_PERSISTENT = 1 << 9, /* IBV_ACCESS_FLUSH_PERSISTENT */
    GLOBAL = 1 << 0,            /* IBV_FLUSH_GLOBAL */
    PERSISTENT = 1 << 1,        /* IBV_FLUSH_PERSISTENT */
    OF_RANGE = 0,               /* IBV_FLUSH_RANGE */
    OF_REGION = 1,              /* IBV_FLUSH_MR */
};

/* The end of struct ibv_qp_ex, from wr_abort on. */
struct last_builders {
    void (*wr_abort)(struct ibv_qp_ex *qp);
    void (*wr_atomic_write)(void);
    void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
                     uint8_t type, uint8_t level);
};

static struct end *connect_for_flush(unsigned region_access, unsigned qp_access)
{
    struct buffer *buffer = plain_buffer(SIZE);

    dev.extended = true;
    register_buffer(buffer, FULL_ACCESS | region_access);
    return CONNECT(.buffer = buffer, .more_ops = WITH_FLUSH, .more_access = qp_access);
}

/* From the start of the peer's buffer. */
static int post_flush(struct end *end, size_t length, uint8_t type, uint8_t level)
{
    struct last_builders last;

    memcpy(&last, (char *)end->qp_ex + offsetof(struct ibv_qp_ex, wr_abort), sizeof(last));
    ibv_wr_start(end->qp_ex);
    end->qp_ex->wr_id = length;
    end->qp_ex->wr_flags = IBV_SEND_SIGNALED;
    last.wr_flush(end->qp_ex, (uint32_t)end->peer.memory.rkey, end->peer.memory.addr, length, type,
                  level);
    return ibv_wr_complete(end->qp_ex);
}

static enum ibv_wc_status flush(struct end *end, size_t length, uint8_t type, uint8_t level)
{
    CHECK_OK(post_flush(end, length, type, level));

    const struct ibv_wc wc = NEXT_WC(end->send_cq);
    CHECK_EQ(wc.wr_id, length);
    if (wc.status == IBV_WC_SUCCESS)
        CHECK_EQ(wc.opcode, WC_FLUSH);
    return wc.status;
}

PAIR(earlier_writes_are_visible_afterwards)
{
    const unsigned both = ACCESS_GLOBAL | ACCESS_PERSISTENT;
    struct end *end = connect_for_flush(both, both);
    const size_t part = SIZE / 8;
    size_t offset = 0;

    for (unsigned type = GLOBAL; type <= (GLOBAL | PERSISTENT); type++) {
        for (unsigned level = OF_RANGE; level <= OF_REGION; level++, offset += part) {
            if (initiator()) {
                POST(end, RDMA_WRITE, .remote = offset, .length = part, .unsignaled = true);
                CHECK_OK(flush(end, level == OF_RANGE ? SIZE : 1, (uint8_t)type, (uint8_t)level));
            }
            MEET();
            if (target()) {
                expect_from_peer(end, offset, part, 0);
                VERIFY(end->buffer);
            }
            MEET();
        }
    }
}

PAIR(needs_its_right_and_its_range)
{
    static const struct {
        unsigned region_access;
        size_t length;
        uint8_t type;
    } rows[] = {
        {0, 8, GLOBAL},
        {ACCESS_GLOBAL, 8, PERSISTENT},
        {ACCESS_PERSISTENT, 8, GLOBAL | PERSISTENT},
        {ACCESS_GLOBAL, SIZE + 1, GLOBAL},
    };

    for (size_t i = 0; i < ar_countof(rows); i++) {
        struct end *end =
            connect_for_flush(rows[i].region_access, ACCESS_GLOBAL | ACCESS_PERSISTENT);

        note("row %zu", i);
        if (initiator())
            CHECK_EQ(flush(end, rows[i].length, rows[i].type, OF_RANGE), IBV_WC_REM_ACCESS_ERR);
    }
}

PAIR(needs_the_right_of_the_qp)
{
    struct end *end = connect_for_flush(ACCESS_GLOBAL, 0);

    if (initiator())
        CHECK_EQ(flush(end, 8, GLOBAL, OF_RANGE), IBV_WC_REM_INV_REQ_ERR);
}

PAIR(unknown_type_or_level_is_refused)
{
    only_anyrdma();

    struct end *end = connect_for_flush(ACCESS_GLOBAL, ACCESS_GLOBAL);

    if (initiator()) {
        CHECK_EQ(post_flush(end, 8, 0, OF_RANGE), EINVAL);
        CHECK_EQ(post_flush(end, 8, 1 << 2, OF_RANGE), EINVAL);
        CHECK_EQ(post_flush(end, 8, GLOBAL, OF_REGION + 1), EINVAL);
        CHECK_OK(flush(end, SIZE, GLOBAL, OF_RANGE));
    }
}
