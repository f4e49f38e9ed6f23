/* Programs that post a UC or UD receive too late. The twins count on a network without loss. */
#include "end.h"

enum {
    PARTS = 2,
};

static void send_parts(enum ibv_qp_type type)
{
    struct end end = open_end((struct plan){.type = type});

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        meet();
        for (uint32_t part = 0; part < PARTS; part++) {
            fill(&end.slots[part], round * PARTS + part);
            post_send(&end, part);
        }
        await_sent(&end, PARTS);
    }
    close_end(&end);
}

/* Each part has two slots, so that a GRH can lie in front of the second. */
static struct message *post_part(const struct end *end, uint32_t part)
{
    const uint32_t header = end->ah ? sizeof(struct ibv_grh) : 0;
    struct message *message = &end->slots[INBOX + 2 * part + 1];

    post_receive_into(end->qp, sge_of(end, (char *)message - header, header + sizeof(*message)), 0);
    return message;
}

/* Asks for two parts, but posts the receive for the second only when it has handled the first. */
static void receive_parts(enum ibv_qp_type type, bool mended)
{
    struct end end = open_end((struct plan){.type = type});

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        const struct message *first = post_part(&end, 0);
        const struct message *second = mended ? post_part(&end, 1) : NULL;

        meet();
        await_one(end.receive_cq);
        expect_message(first, round * PARTS);
        work_us(200);
        second = second ?: post_part(&end, 1);
        CHECK_EQ(await_any(end.receive_cq, patience_ms(mended)).status, IBV_WC_SUCCESS);
        expect_message(second, round * PARTS + 1);
    }
    close_end(&end);
}

static void send_on_ud(bool mended UNUSED)
{
    send_parts(IBV_QPT_UD);
}

static void late_ud_receive(bool mended)
{
    receive_parts(IBV_QPT_UD, mended);
}

static void send_on_uc(bool mended UNUSED)
{
    send_parts(IBV_QPT_UC);
}

static void late_uc_receive(bool mended)
{
    receive_parts(IBV_QPT_UC, mended);
}

const struct program grace_programs[] = {
    {"late_ud_receive", send_on_ud, late_ud_receive},
    {"late_uc_receive", send_on_uc, late_uc_receive},
    {0},
};
