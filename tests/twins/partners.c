#include "partners.h"

#include "end.h"

enum {
    RECEIVES_AHEAD = 16,
};

static void serve(uint32_t count, bool echoes)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t i = 0; i < RECEIVES_AHEAD; i++)
        post_receive(&end, INBOX + i);
    meet();
    for (uint32_t round = 1; round <= count; round++) {
        const uint32_t slot = (uint32_t)await_one(end.receive_cq).wr_id;

        expect_message(&end.slots[slot], round);
        if (echoes) {
            post_send(&end, slot);
            await_sent(&end, 1);
        }
        post_receive(&end, slot);
    }
    close_end(&end);
}

void take_all(bool mended UNUSED)
{
    serve(ROUNDS, false);
}

void take_few(bool mended UNUSED)
{
    serve(FEW_ROUNDS, false);
}

void echo_all(bool mended UNUSED)
{
    serve(ROUNDS, true);
}

void lend_memory(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    fill(&end.slots[0], 1);
    meet();
    close_end(&end);
}

static void send_when_asked(uint32_t count)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= count; round++) {
        fill(&end.slots[0], round);
        meet();
        post_send(&end, 0);
        await_sent(&end, 1);
    }
    close_end(&end);
}

void send_all_when_asked(bool mended UNUSED)
{
    send_when_asked(ROUNDS);
}

void send_few_when_asked(bool mended UNUSED)
{
    send_when_asked(FEW_ROUNDS);
}
