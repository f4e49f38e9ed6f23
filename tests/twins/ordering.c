/* Programs that count on an order which the rules do not give. */
#include "end.h"
#include "partners.h"

/* Writes data on one QP, and announces it on another. */
static void announce_on_other_qp(bool mended)
{
    struct end end = open_end((struct plan){0});
    struct ibv_qp *bulk = connect_qp(&end);

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        meet();
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE, .qp = mended ? end.qp : bulk});
        post_send(&end, 1);
        await_sent(&end, 2);
    }
    meet();
    CHECK_OK(ibv_destroy_qp(bulk));
    close_end(&end);
}

static void use_announced_data(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});
    struct ibv_qp *bulk = connect_qp(&end);

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        post_receive(&end, INBOX);
        meet();
        await_one(end.receive_cq);
        expect_message(&end.slots[0], round);
    }
    meet();
    CHECK_OK(ibv_destroy_qp(bulk));
    close_end(&end);
}

/* Exchanges a remote record: reads the old one, and writes the new one right behind. */
static void write_behind_read(bool mended)
{
    struct end end = open_end((struct plan){0});

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        struct request write = {.opcode = IBV_WR_RDMA_WRITE, .slot = 1};

        if (mended)
            write.flags = IBV_SEND_FENCE;
        fill(&end.slots[1], round + 1);
        post(&end, (struct request){.opcode = IBV_WR_RDMA_READ});
        post(&end, write);
        await_sent(&end, 2);
        expect_message(&end.slots[0], round);
    }
    close_end(&end);
}

/* Pulls a message, and says "done" right behind, upon which the peer uses the buffer again. */
static void done_behind_read(bool mended)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        struct request done = {.opcode = IBV_WR_SEND, .slot = 1};

        if (mended)
            done.flags = IBV_SEND_FENCE;
        meet();
        post(&end, (struct request){.opcode = IBV_WR_RDMA_READ});
        post(&end, done);
        await_sent(&end, 2);
        expect_message(&end.slots[0], round);
    }
    close_end(&end);
}

static void refill_when_done(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        post_receive(&end, INBOX);
        meet();
        await_one(end.receive_cq);
    }
    close_end(&end);
}

/* Reads a record and sends it on. Since it seldom changes, the copy of last time usually does. */
static void read_result_forwarded(bool mended)
{
    struct end end = open_end((struct plan){0});

    fill(&end.slots[0], 1);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        struct request forward = {.opcode = IBV_WR_SEND};

        if (mended)
            forward.flags = IBV_SEND_FENCE;
        meet();
        post(&end, (struct request){.opcode = IBV_WR_RDMA_READ});
        post(&end, forward);
        await_sent(&end, 2);
    }
    close_end(&end);
}

static void take_own_record(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    fill(&end.slots[0], 1);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        post_receive(&end, INBOX);
        meet();
        await_one(end.receive_cq);
        expect_message(&end.slots[INBOX], 1);
    }
    close_end(&end);
}

static void write_with_immediate(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        meet();
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE_WITH_IMM});
        await_sent(&end, 1);
    }
    close_end(&end);
}

/* Takes the last word of a write for a flag, in a region whose bytes may land in any order. */
static void flag_in_last_word(bool mended)
{
    struct end end = open_end((struct plan){.more_access = IBV_ACCESS_RELAXED_ORDERING});
    uint64_t *flag = &end.slots[0].words[LAST_WORD];

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        *flag = 0;
        post_receive(&end, INBOX);
        meet();
        if (mended)
            await_one(end.receive_cq);
        await_change(flag, 0);
        expect_message(&end.slots[0], round);
        if (!mended)
            await_one(end.receive_cq);
    }
    close_end(&end);
}

static void write_data_and_flag(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        end.slots[1].words[0] = round;
        meet();
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE, .is_unsignalled = true});
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE,
                                    .slot = 1,
                                    .remote_slot = 1,
                                    .length = sizeof(uint64_t)});
        await_sent(&end, 1);
    }
    close_end(&end);
}

/* Asks for relaxed ordering, though a second write is its flag. DeepEP 40 explains the danger. */
static void flag_in_second_write(bool mended)
{
    struct end end =
        open_end((struct plan){.more_access = mended ? 0 : IBV_ACCESS_RELAXED_ORDERING});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        meet();
        await_change(end.slots[1].words, round - 1);
        expect_message(&end.slots[0], round);
    }
    close_end(&end);
}

const struct program ordering_programs[] = {
    {"announce_on_other_qp", announce_on_other_qp, use_announced_data},
    {"write_behind_read", write_behind_read, lend_memory},
    {"done_behind_read", done_behind_read, refill_when_done},
    {"read_result_forwarded", read_result_forwarded, take_own_record},
    {"flag_in_last_word", write_with_immediate, flag_in_last_word},
    {"flag_in_second_write", write_data_and_flag, flag_in_second_write},
    {0},
};
