/* Programs that touch a buffer while it is the adapter's. */
#include <inttypes.h>

#include "end.h"
#include "partners.h"

/* The first request may have to wait for its connection, and then luck has no chance. */
static void greet(const struct end *end)
{
    meet();
    post(end, (struct request){.opcode = IBV_WR_RDMA_WRITE});
    await_sent(end, 1);
}

/* Prepares the next message while this one is on its way, but has only one buffer. */
static void send_buffer_reused(bool mended)
{
    struct end end = open_end((struct plan){0});

    greet(&end);
    fill(&end.slots[0], 1);
    for (uint32_t round = 1, slot = 0; round <= ROUNDS; round++) {
        post_send(&end, slot);
        if (mended)
            slot = !slot;
        fill(&end.slots[slot], round + 1);
        await_sent(&end, 1);
    }
    close_end(&end);
}

/* Takes a send that asks for no completion to be over once it is posted. Only inline data is. */
static void unsignalled_buffer_reused(bool mended)
{
    struct end end = open_end((struct plan){.cap.max_inline_data = sizeof(struct message)});

    greet(&end);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        struct request request = {.opcode = IBV_WR_SEND, .is_unsignalled = round % 4};

        if (mended)
            request.flags = IBV_SEND_INLINE;
        fill(&end.slots[0], round);
        post(&end, request);
        if (!request.is_unsignalled)
            await_sent(&end, 1);
    }
    close_end(&end);
}

/* Gathers a head, a body and a tail, and forgets that the tail is in use too. */
static void later_element_changed(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint64_t *head = end.slots[0].words, *body = end.slots[1].words, *tail = end.slots[2].words;
    struct ibv_sge sges[] = {sge_of(&end, head, sizeof(*head)),
                             sge_of(&end, body + 1, (WORDS - 2) * sizeof(*body)),
                             sge_of(&end, tail + LAST_WORD, sizeof(*tail))};

    greet(&end);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        for (uint32_t slot = 0; slot < ar_countof(sges); slot++)
            fill(&end.slots[slot], round);
        post_wr(end.qp, (struct ibv_send_wr){.sg_list = sges,
                                             .num_sge = ar_countof(sges),
                                             .opcode = IBV_WR_SEND,
                                             .send_flags = IBV_SEND_SIGNALED});
        if (!mended)
            tail[LAST_WORD] = 0;
        await_sent(&end, 1);
    }
    close_end(&end);
}

/* Copies a large table to its peer, and meanwhile updates an entry. Nobody notices which came. */
static void large_buffer_changed(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint64_t *entry = &end.slots[SLOTS / 2 + 37].words[5];

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        post(&end, (struct request){.opcode = IBV_WR_RDMA_WRITE,
                                    .length = SLOTS * sizeof(struct message)});
        if (mended)
            await_sent(&end, 1);
        *entry = round;
        if (!mended)
            await_sent(&end, 1);
    }
    close_end(&end);
}

/* Goes on using its copy of a record that never changes, while a read refreshes that copy. */
static void read_target_used(bool mended)
{
    struct end end = open_end((struct plan){0});

    meet();
    post(&end, (struct request){.opcode = IBV_WR_RDMA_READ});
    await_sent(&end, 1);
    for (uint32_t round = 1, current = 0; round <= ROUNDS; round++) {
        uint32_t next = current;

        if (mended)
            next = !current;
        post(&end, (struct request){.opcode = IBV_WR_RDMA_READ, .slot = next});
        expect_message(&end.slots[current], 1);
        await_sent(&end, 1);
        current = next;
    }
    close_end(&end);
}

/* Draws a ticket, and takes any change of the target for the result. */
static void atomic_target_watched(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint64_t *ticket = end.slots[0].words;

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        *ticket = UINT64_MAX;
        post(&end, (struct request){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .remote_slot = 1});
        if (mended)
            await_sent(&end, 1);

        const uint64_t drawn = await_change(ticket, UINT64_MAX);
        EXPECT(drawn == round - 1, "wrong bytes: ticket %u is %#" PRIx64, round - 1, drawn);
        if (!mended)
            await_sent(&end, 1);
    }
    close_end(&end);
}

/* Saves the time of a poll by watching the last word of its receive buffer. */
static void receive_buffer_watched(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint64_t *last = &end.slots[INBOX].words[LAST_WORD];

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        *last = 0;
        post_receive(&end, INBOX);
        meet();
        if (mended)
            await_one(end.receive_cq);
        await_change(last, 0);
        expect_message(&end.slots[INBOX], round);
        if (!mended)
            await_one(end.receive_cq);
    }
    close_end(&end);
}

const struct program buffer_programs[] = {
    {"send_buffer_reused", send_buffer_reused, take_all},
    {"unsignalled_buffer_reused", unsignalled_buffer_reused, take_all},
    {"later_element_changed", later_element_changed, take_all},
    {"large_buffer_changed", large_buffer_changed, lend_memory},
    {"read_target_used", read_target_used, lend_memory},
    {"atomic_target_watched", atomic_target_watched, lend_memory},
    {"receive_buffer_watched", send_all_when_asked, receive_buffer_watched},
    {0},
};
