#include "late_write.h"

#include <string.h>
#include <sys/mman.h>

#include "harness/pair.h"

#define HALF (BUFFER_BYTES / 2)

static void open_pair(struct pair *pair)
{
    pair_plan(pair, IBV_QPT_RC);
    pair_open(pair);
    memset(pair->buffer, 1, HALF);
    CHECK(!pair_post(pair, IBV_WR_RDMA_WRITE, 8, 0));
    CHECK(pair_wait(pair, 0).status == IBV_WC_SUCCESS);
}

static void expect_failure(struct pair *pair, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
    CHECK(!pair_post(pair, opcode, 8, 0));
    CHECK(pair_wait(pair, 0).status == status);
    pair_close(pair);
}

void write_to_protected_memory(void)
{
    /* The kernel may do a write's copy, but the device itself does those of the other two. */
    static const struct {
        enum ibv_wr_opcode opcode;
        size_t protected;
        enum ibv_wc_status status;
    } rows[] = {
        {IBV_WR_RDMA_WRITE, INBOX, IBV_WC_REM_ACCESS_ERR},
        {IBV_WR_SEND, INBOX, IBV_WC_REM_OP_ERR},
        {IBV_WR_SEND, 0, IBV_WC_LOC_PROT_ERR},
    };
    struct pair pair;

    for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++) {
        open_pair(&pair);
        pair_receive(&pair, 8, 0);
        CHECK(!mprotect(pair.buffer + rows[i].protected, HALF, PROT_NONE));
        expect_failure(&pair, rows[i].opcode, rows[i].status);
        CHECK(!munmap(pair.buffer, BUFFER_BYTES));
    }
}

void write_to_replaced_memory(void)
{
    struct pair pair;

    for (int unmaps = 0; unmaps < 2; unmaps++) {
        open_pair(&pair);

        char *inbox = pair.buffer + INBOX;
        CHECK(!unmaps || !munmap(inbox, HALF));
        CHECK(mmap(inbox, HALF, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | (unmaps ? 0 : MAP_FIXED), -1, 0) == inbox);
        expect_failure(&pair, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
        CHECK(inbox[0] == 0 && !munmap(pair.buffer, BUFFER_BYTES));
    }
}
