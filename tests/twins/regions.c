/* Programs whose keys do not cover the memory that they use. */
#include <stdlib.h>

#include "end.h"
#include "partners.h"

static void forget(struct ibv_mr **cached)
{
    if (*cached)
        CHECK_OK(ibv_dereg_mr(*cached));
    *cached = NULL;
}

/* A cache of one region, which knows it by its address alone. As in libfabric-cray 1350. */
static struct message *allocate(const struct end *end, struct ibv_mr **cached)
{
    struct message *message = malloc(sizeof(*message));

    CHECK(message);
    if (!*cached || (*cached)->addr != message) {
        forget(cached);
        CHECK((*cached = ibv_reg_mr(end->pd, message, sizeof(*message), FULL_ACCESS)));
    }
    return message;
}

/* Sends from a new block each time, with the key of the last one if it has the same address. */
static void lkey_after_free(bool mended)
{
    struct end end = open_end((struct plan){0});
    struct ibv_mr *cached = NULL;

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        struct message *message = allocate(&end, &cached);
        struct ibv_sge sge = {(uintptr_t)message, sizeof(*message), cached->lkey};

        fill(message, round);
        post_wr(end.qp, (struct ibv_send_wr){.sg_list = &sge,
                                             .num_sge = 1,
                                             .opcode = IBV_WR_SEND,
                                             .send_flags = IBV_SEND_SIGNALED});
        await_sent(&end, 1);
        if (mended)
            forget(&cached);
        free(message);
    }
    forget(&cached);
    close_end(&end);
}

static void write_where_told(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        hear(&end.peer.memory, sizeof(end.peer.memory));
        fill(&end.slots[0], round);
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE});
        post_send(&end, 1);
        await_sent(&end, 2);
    }
    close_end(&end);
}

/* After libfabric-cray 1000: the same for a block that the peer writes to. */
static void rkey_after_free(bool mended)
{
    struct end end = open_end((struct plan){0});
    struct ibv_mr *cached = NULL;

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        struct message *message = allocate(&end, &cached);
        const struct remote place = {.addr = (uintptr_t)message, .rkey = cached->rkey};

        post_receive(&end, INBOX);
        tell(&place, sizeof(place));
        await_one(end.receive_cq);
        expect_message(message, round);
        if (mended)
            forget(&cached);
        free(message);
    }
    forget(&cached);
    close_end(&end);
}

/* Offers room for a whole MTU, even at the end of its region. The messages happen to be short. */
static void receive_past_region(bool mended)
{
    struct end end = open_end((struct plan){0});
    struct message *last = &end.slots[SLOTS - 1];
    uint32_t room = 1024;

    if (mended)
        room = sizeof(*last);
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        post_receive_into(end.qp, sge_of(&end, last, room), 0);
        meet();
        await_one(end.receive_cq);
        expect_message(last, round);
    }
    close_end(&end);
}

const struct program region_programs[] = {
    {"lkey_after_free", lkey_after_free, take_few},
    {"rkey_after_free", write_where_told, rkey_after_free},
    {"receive_past_region", send_few_when_asked, receive_past_region},
    {0},
};
