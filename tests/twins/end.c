#include "end.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEPTH = 32,
    SGES = 3,
    CQ_SIZE = 256,
    PSN = 77,
};

struct ibv_qp *connect_qp(struct end *end)
{
    struct ibv_qp_init_attr init = {.send_cq = end->send_cq,
                                    .recv_cq = end->receive_cq,
                                    .cap = end->plan.cap,
                                    .qp_type = end->plan.type};
    struct ibv_qp *qp = ibv_create_qp(end->pd, &init);

    CHECK(qp);

    struct address own = {.lid = end->port.lid,
                          .qp_num = qp->qp_num,
                          .psn = PSN,
                          .memory = {.addr = (uintptr_t)end->slots, .rkey = end->mr->rkey}};
    CHECK_OK(ibv_query_gid(end->context, PORT, 0, &own.gid));
    tell(&own, sizeof(own));
    hear(&end->peer, sizeof(end->peer));
    bring_up(qp, usual_qp_attr(&end->port, 0, PSN, &end->peer));
    meet();
    return qp;
}

struct end open_end(struct plan plan)
{
    plan.type = plan.type ?: IBV_QPT_RC;
    plan.cap.max_send_wr = plan.cap.max_send_wr ?: DEPTH;
    plan.cap.max_recv_wr = plan.cap.max_recv_wr ?: DEPTH;
    plan.cap.max_send_sge = plan.cap.max_send_sge ?: SGES;
    plan.cap.max_recv_sge = plan.cap.max_recv_sge ?: SGES;

    struct end end = {.plan = plan, .context = open_test_device()};
    CHECK_OK(ibv_query_port(end.context, PORT, &end.port));
    CHECK((end.pd = ibv_alloc_pd(end.context)));
    CHECK((end.slots = calloc(SLOTS, sizeof(*end.slots))));
    CHECK((end.mr = ibv_reg_mr_iova2(end.pd, end.slots, SLOTS * sizeof(*end.slots),
                                     (uintptr_t)end.slots, FULL_ACCESS | plan.more_access)));
    if (plan.has_channel)
        CHECK((end.channel = ibv_create_comp_channel(end.context)));
    end.send_cq = ibv_create_cq(end.context, plan.send_cq_size ?: CQ_SIZE, NULL, end.channel, 0);
    end.receive_cq =
        plan.has_one_cq ? end.send_cq : ibv_create_cq(end.context, CQ_SIZE, NULL, NULL, 0);
    CHECK(end.send_cq && end.receive_cq);
    end.qp = connect_qp(&end);
    if (plan.type == IBV_QPT_UD) {
        struct ibv_ah_attr path = path_from(&end.port, 0, &end.peer);

        CHECK((end.ah = ibv_create_ah(end.pd, &path)));
    }
    return end;
}

void close_end(struct end *end)
{
    meet();
    CHECK_OK(ibv_destroy_qp(end->qp));
    if (end->ah)
        CHECK_OK(ibv_destroy_ah(end->ah));
    if (end->receive_cq != end->send_cq)
        CHECK_OK(ibv_destroy_cq(end->receive_cq));
    CHECK_OK(ibv_destroy_cq(end->send_cq));
    if (end->channel)
        CHECK_OK(ibv_destroy_comp_channel(end->channel));
    CHECK_OK(ibv_dereg_mr(end->mr));
    free(end->slots);
    CHECK_OK(ibv_dealloc_pd(end->pd));
    CHECK_OK(ibv_close_device(end->context));
}

struct ibv_sge sge_of(const struct end *end, const void *data, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)data, length, end->mr->lkey};
}

void post_wr(struct ibv_qp *qp, struct ibv_send_wr wr)
{
    struct ibv_send_wr *bad;
    const int error = ibv_post_send(qp, &wr, &bad);

    EXPECT(!error, "ibv_post_send: %s", strerror(error));
}

void post(const struct end *end, struct request request)
{
    const bool is_atomic = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    const uint64_t remote = end->peer.memory.addr + request.remote_slot * sizeof(struct message);
    const uint32_t rkey = (uint32_t)end->peer.memory.rkey;
    const uint32_t whole = is_atomic ? sizeof(uint64_t) : sizeof(struct message);
    struct ibv_sge sge = sge_of(end, &end->slots[request.slot], request.length ?: whole);
    struct ibv_send_wr wr = {.wr_id = request.slot,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = request.opcode,
                             .send_flags =
                                 request.flags | (request.is_unsignalled ? 0 : IBV_SEND_SIGNALED),
                             .imm_data = request.imm_data};

    if (end->ah)
        wr.wr = (typeof(wr.wr)){.ud = {end->ah, end->peer.qp_num, QKEY}};
    else if (is_atomic)
        wr.wr = (typeof(wr.wr)){.atomic = {.remote_addr = remote, .compare_add = 1, .rkey = rkey}};
    else
        wr.wr = (typeof(wr.wr)){.rdma = {remote, rkey}};
    post_wr(request.qp ?: end->qp, wr);
}

void post_send(const struct end *end, uint32_t slot)
{
    post(end, (struct request){.opcode = IBV_WR_SEND, .slot = slot});
}

void post_receive_into(struct ibv_qp *qp, struct ibv_sge sge, uint64_t wr_id)
{
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;
    const int error = ibv_post_recv(qp, &wr, &bad);

    EXPECT(!error, "ibv_post_recv: %s", strerror(error));
}

void post_receive(const struct end *end, uint32_t slot)
{
    post_receive_into(end->qp, sge_of(end, &end->slots[slot], sizeof(struct message)), slot);
}

static bool poll_any(struct ibv_cq *cq, struct ibv_wc *wc)
{
    const int taken = ibv_poll_cq(cq, 1, wc);

    EXPECT(taken >= 0, "ibv_poll_cq failed");
    return taken;
}

static void expect_success(const struct ibv_wc *wc)
{
    EXPECT(wc->status == IBV_WC_SUCCESS, "request %" PRIu64 " failed: %s", wc->wr_id,
           ibv_wc_status_str(wc->status));
}

struct ibv_wc await_any(struct ibv_cq *cq, uint32_t limit_ms)
{
    struct ibv_wc wc;

    for (uint32_t slept_us = 0; !poll_any(cq, &wc);)
        EXPECT(doze(&slept_us, limit_ms), "no completion came");
    return wc;
}

bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc)
{
    if (!poll_any(cq, wc))
        return false;
    expect_success(wc);
    return true;
}

struct ibv_wc await_one(struct ibv_cq *cq)
{
    const struct ibv_wc wc = await_any(cq, patience_ms(true));

    expect_success(&wc);
    return wc;
}

void await_sent(const struct end *end, uint32_t count)
{
    while (count--)
        await_one(end->send_cq);
}

static uint64_t word_of(uint32_t number, uint32_t index)
{
    return (uint64_t)number << 32 | index;
}

void fill(struct message *message, uint32_t number)
{
    for (uint32_t i = 0; i < WORDS; i++)
        message->words[i] = word_of(number, i);
}

void expect_message(const struct message *message, uint32_t number)
{
    for (uint32_t i = 0; i < WORDS; i++) {
        const uint64_t word = message->words[i];

        EXPECT(word == word_of(number, i), "wrong bytes: word %u of message %u is %#" PRIx64, i,
               number, word);
    }
}
