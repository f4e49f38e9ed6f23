/* Programs that use more than they asked for, which works where sizes are rounded up. */
#include "end.h"
#include "partners.h"

enum {
    CHUNKS = 6,
};

/* Each round is some writes, and a send that announces them. */
static void post_chunks(const struct end *end, uint32_t round)
{
    fill(&end->slots[0], round);
    for (uint32_t chunk = 0; chunk < CHUNKS; chunk++)
        post(end, (struct request){.opcode = IBV_WR_RDMA_WRITE, .remote_slot = chunk});
    post_send(end, 0);
}

/* After SPDK 3195: the depth allows for the data, but not for the response behind it. */
static void send_queue_too_short(bool mended)
{
    struct end end = open_end((struct plan){.cap.max_send_wr = mended ? CHUNKS + 1 : CHUNKS});

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        post_chunks(&end, round);
        await_sent(&end, CHUNKS + 1);
    }
    close_end(&end);
}

/* The same slip in the size of the CQ, which it polls only after other work. */
static void cq_too_small(bool mended)
{
    struct end end = open_end((struct plan){.send_cq_size = mended ? CHUNKS + 1 : CHUNKS});

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        post_chunks(&end, round);
        work_us(10000);
        for (uint32_t i = 0; i <= CHUNKS; i++)
            CHECK_EQ(await_any(end.send_cq, patience_ms(mended)).status, IBV_WC_SUCCESS);
    }
    close_end(&end);
}

/* Keeps a receive for each chunk, and a spare one that the depth leaves out. */
static void receive_queue_too_short(bool mended)
{
    struct end end = open_end((struct plan){.cap.max_recv_wr = mended ? CHUNKS + 1 : CHUNKS});

    for (uint32_t i = 0; i <= CHUNKS; i++)
        post_receive(&end, INBOX + i);
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        meet();

        const uint32_t slot = (uint32_t)await_one(end.receive_cq).wr_id;

        expect_message(&end.slots[slot], round);
        post_receive(&end, slot);
    }
    close_end(&end);
}

/* Writes a counter inline, without having asked for inline data. */
static void inline_never_asked_for(bool mended)
{
    struct end end = open_end((struct plan){.cap.max_inline_data = mended ? sizeof(uint64_t) : 0});

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        end.slots[0].words[0] = round;
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE,
                                    .length = sizeof(uint64_t),
                                    .flags = IBV_SEND_INLINE});
        await_sent(&end, 1);
    }
    close_end(&end);
}

const struct program limit_programs[] = {
    {"send_queue_too_short", send_queue_too_short, take_few},
    {"cq_too_small", cq_too_small, take_few},
    {"receive_queue_too_short", send_few_when_asked, receive_queue_too_short},
    {"inline_never_asked_for", inline_never_asked_for, lend_memory},
    {0},
};
