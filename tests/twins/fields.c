/* Programs that read a field of a completion in which it is undefined. */
#include <arpa/inet.h>

#include "end.h"
#include "partners.h"

/* After libfabric 5653: while it shuts down, it tells receives from sends by their opcode. */
static void opcode_of_flush(bool mended)
{
    struct end end = open_end((struct plan){.has_one_cq = true});
    uint32_t returned = 0;

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++)
        post_receive(&end, INBOX + round);
    CHECK_OK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        const struct ibv_wc wc = await_any(end.send_cq, patience_ms(true));

        CHECK_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
        if (mended)
            returned += wc.wr_id >= INBOX;
        else
            returned += wc.opcode == IBV_WC_RECV;
    }
    EXPECT(returned == FEW_ROUNDS, "miscounted: %u receive buffers came back", returned);
    close_end(&end);
}

/* Counts the bytes that it has sent by their completions. */
static void length_of_send(bool mended)
{
    struct end end = open_end((struct plan){0});
    size_t sent = 0;

    meet();
    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        fill(&end.slots[0], round);
        post_send(&end, 0);

        const struct ibv_wc wc = await_one(end.send_cq);
        if (mended)
            sent += sizeof(end.slots[wc.wr_id]);
        else
            sent += wc.byte_len;
    }
    EXPECT(sent == FEW_ROUNDS * sizeof(struct message), "miscounted: %zu bytes were sent", sent);
    close_end(&end);
}

/* Every other message carries a credit. */
static void send_some_credits(bool mended UNUSED)
{
    struct end end = open_end((struct plan){0});

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        meet();
        if (round % 2)
            post_send(&end, 0);
        else
            post(&end, (struct request){.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(1)});
        await_sent(&end, 1);
    }
    close_end(&end);
}

static struct ibv_wc receive_next(const struct end *end)
{
    post_receive(end, INBOX);
    meet();
    return await_one(end->receive_cq);
}

/* Expects 0 from a message that has no immediate data. */
static void immediate_without_flag(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint64_t credits = 0;

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        const struct ibv_wc wc = receive_next(&end);

        if (mended && !(wc.wc_flags & IBV_WC_WITH_IMM))
            continue;
        credits += ntohl(wc.imm_data);
    }
    EXPECT(credits == FEW_ROUNDS / 2, "miscounted: %ju credits came", (uintmax_t)credits);
    close_end(&end);
}

/* Finds a message's connection by its source, which only a datagram has. */
static void source_on_connection(bool mended)
{
    struct end end = open_end((struct plan){0});
    uint32_t known = 0;

    for (uint32_t round = 1; round <= FEW_ROUNDS; round++) {
        const struct ibv_wc wc = receive_next(&end);

        if (mended)
            known += wc.qp_num == end.qp->qp_num;
        else
            known += wc.src_qp == end.peer.qp_num;
    }
    EXPECT(known == FEW_ROUNDS, "miscounted: %u messages came from the client", known);
    close_end(&end);
}

const struct program field_programs[] = {
    {"opcode_of_flush", opcode_of_flush, lend_memory},
    {"length_of_send", length_of_send, take_few},
    {"immediate_without_flag", send_some_credits, immediate_without_flag},
    {"source_on_connection", send_some_credits, source_on_connection},
    {0},
};
