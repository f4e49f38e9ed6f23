/* Programs that sleep on a completion channel, and misjudge what an event promises. */
#include "end.h"
#include "partners.h"

enum {
    BATCH = 4,
};

static void arm(const struct end *end)
{
    CHECK_OK(ibv_req_notify_cq(end->send_cq, 0));
}

static void await_event(const struct end *end, bool mended)
{
    struct ibv_cq *cq;
    void *context;

    if (!await_readable(end->channel->fd, patience_ms(mended))) {
        struct ibv_wc wc;

        FAIL("no event came, and the CQ %s",
             poll_one(end->send_cq, &wc) ? "has a completion" : "is empty");
    }
    CHECK_OK(ibv_get_cq_event(end->channel, &cq, &context));
    ibv_ack_cq_events(cq, 1);
}

static void post_writes(const struct end *end, uint32_t count)
{
    while (count--)
        post(end, (struct request){.opcode = IBV_WR_RDMA_WRITE});
}

/* Handling a completion takes a moment. */
static uint32_t drain(const struct end *end)
{
    struct ibv_wc wc;
    uint32_t count = 0;

    for (; poll_one(end->send_cq, &wc); count++)
        work_us(20);
    return count;
}

static void send_pairs(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        meet();
        for (uint32_t i = 0; i < 2; i++) {
            post_send(&end, 0);
            await_sent(&end, 1);
        }
    }
    close_end(&end);
}

/* After perftest 137: several completions may share an event, but it takes just one for each. */
static void one_poll_for_each_event(bool mended)
{
    struct end end = open_end((struct plan){.has_one_cq = true, .has_channel = true});
    struct ibv_wc wc;

    arm(&end);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        post_receive(&end, INBOX);
        post_receive(&end, INBOX + 1);
        meet();
        for (uint32_t taken = 0; taken < 2;) {
            await_event(&end, mended);
            arm(&end);
            if (mended)
                taken += drain(&end);
            else
                taken += poll_one(end.receive_cq, &wc);
        }
    }
    close_end(&end);
}

/* After brpc 3415: what comes between the last poll and the arming raises no event. */
static void no_poll_after_arming(bool mended)
{
    struct end end = open_end((struct plan){.has_channel = true});

    meet();
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        post_writes(&end, 1);
        while (!drain(&end)) {
            arm(&end);
            if (mended && drain(&end))
                break;
            await_event(&end, mended);
        }
    }
    close_end(&end);
}

/* Arms and drains as it should, but so takes entries whose event is yet to be read. */
static void event_without_completion(bool mended)
{
    struct end end = open_end((struct plan){.has_channel = true});

    meet();
    arm(&end);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        post_writes(&end, BATCH);
        for (uint32_t taken = 0, count; taken < BATCH; taken += count) {
            await_event(&end, true);
            arm(&end);
            count = drain(&end);
            if (!mended)
                EXPECT(count, "the CQ is empty");
        }
    }
    close_end(&end);
}

const struct program event_programs[] = {
    {"one_poll_for_each_event", send_pairs, one_poll_for_each_event},
    {"no_poll_after_arming", no_poll_after_arming, lend_memory},
    {"event_without_completion", event_without_completion, lend_memory},
    {0},
};
