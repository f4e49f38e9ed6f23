/* Programs that guess when a completion comes, or what the one of another queue implies. */
#include <inttypes.h>

#include "end.h"
#include "partners.h"

/* After brpc 3132: an answer opens the window, but only a send's completion frees its place. */
static void window_opened_by_answer(bool mended)
{
    struct end end = open_end((struct plan){.cap.max_send_wr = 1, .has_one_cq = true});
    uint32_t answers = 0;
    uint32_t completions = 0;

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[round % INBOX], round);
        post_receive(&end, INBOX);
        post_send(&end, round % INBOX);
        while (answers < round || (mended && completions < round)) {
            if (await_one(end.send_cq).wr_id == INBOX)
                answers++;
            else
                completions++;
        }
    }
    close_end(&end);
}

/* After SPDK 1292 and NBS 481: the answer ends a call, whose send may have yet to complete. */
static void call_ended_by_answer(bool mended)
{
    struct end end = open_end((struct plan){.has_one_cq = true});

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        const uint32_t call = round % INBOX;
        bool is_answered = false;
        bool is_sent = false;

        fill(&end.slots[call], round);
        post_receive(&end, INBOX);
        post_send(&end, call);
        while (!is_answered || (mended && !is_sent)) {
            const uint64_t id = await_one(end.send_cq).wr_id;

            EXPECT(id == INBOX || id == call, "call %" PRIu64 " has ended already", id);
            is_answered |= id == INBOX;
            is_sent |= id == call;
        }
    }
    close_end(&end);
}

/* Takes an answer to mean that the read before the question has its result. */
static void read_trusted_after_answer(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint64_t *result = end.slots[1].words;

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        *result = UINT64_MAX;
        post_receive(&end, INBOX);
        post(&end, (struct request){.opcode = IBV_WR_RDMA_READ, .slot = 1});
        post_send(&end, 0);
        await_one(end.receive_cq);
        if (mended)
            await_sent(&end, 2);
        EXPECT(*result == 0, "wrong bytes: the result is %#" PRIx64, *result);
        if (!mended)
            await_sent(&end, 2);
    }
    close_end(&end);
}

/* The same for a ticket. A read before it may share its word, since results land in order. */
static void atomic_trusted_after_answer(bool mended)
{
    struct end end = open_end((struct plan){0});
    const uint64_t *ticket = end.slots[1].words;

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        post_receive(&end, INBOX);
        post(&end, (struct request){.opcode = IBV_WR_RDMA_READ, .slot = 1, .remote_slot = 1});
        post(&end, (struct request){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .slot = 1});
        post_send(&end, 0);
        await_one(end.receive_cq);
        if (mended)
            await_sent(&end, 3);
        EXPECT(*ticket == round - 1, "wrong bytes: ticket %u is %#" PRIx64, round - 1, *ticket);
        if (!mended)
            await_sent(&end, 3);
    }
    close_end(&end);
}

static void send_and_say_so(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        fill(&end.slots[0], round);
        meet();
        post_send(&end, 0);
        await_sent(&end, 1);
        meet();
    }
    close_end(&end);
}

/* Hears over a socket that the peer's send has completed, and so polls just once. */
static void polled_only_once(bool mended)
{
    struct end end = open_end((struct plan){0});
    struct ibv_wc wc;

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        post_receive(&end, INBOX);
        meet();
        meet();
        if (mended)
            await_one(end.receive_cq);
        else
            EXPECT(poll_one(end.receive_cq, &wc), "the CQ is empty");
        expect_message(&end.slots[INBOX], round);
    }
    close_end(&end);
}

const struct program completion_programs[] = {
    {"window_opened_by_answer", window_opened_by_answer, echo_all},
    {"call_ended_by_answer", call_ended_by_answer, echo_all},
    {"read_trusted_after_answer", read_trusted_after_answer, echo_all},
    {"atomic_trusted_after_answer", atomic_trusted_after_answer, echo_all},
    {"polled_only_once", send_and_say_so, polled_only_once},
    {0},
};
