/* Shared receive queues. */
#include "harness/harness.h"

static struct ibv_srq_attr query_srq(struct ibv_srq *srq)
{
    struct ibv_srq_attr attr;

    CHECK_OK(ibv_query_srq(srq, &attr));
    return attr;
}

/* Both processes call it: an empty message takes receive `id`. */
static void consume(struct end *end, uint64_t id)
{
    MEET();
    if (initiator())
        PERFORM(end, SEND, .length = 0);
    else
        EXPECT_MESSAGE(end, id, 0, 0, 0);
}

PAIR(qps_of_each_type_take_receives_in_order)
{
    struct ibv_srq *srq = new_srq(16);
    struct buffer *buffer = new_buffer(64 * KIB);
    struct end *ends[] = {
        CONNECT(.srq = srq, .buffer = buffer),
        CONNECT(.srq = srq, .buffer = buffer, .type = IBV_QPT_UD),
        CONNECT(.srq = srq, .buffer = buffer),
    };

    for (size_t i = 0; i < 16; i++)
        POST_RECV(ends[0], i, i * KIB, KIB);
    for (size_t i = 0; i < 48; i++) {
        MEET();
        if (initiator()) {
            PERFORM(ends[i % 3], SEND, .local = i, .length = 20 * i);
            continue;
        }
        EXPECT_MESSAGE(ends[i % 3], i, i % 16 * KIB, 20 * i, i);
        POST_RECV(ends[0], i + 16, i % 16 * KIB, KIB);
    }
}

PAIR(long_messages_of_two_qps_do_not_mix)
{
    const size_t length = 700 * KIB;
    struct ibv_srq *srq = new_srq(2);
    struct buffer *buffer = new_buffer(2 * length);
    struct end *ends[] = {CONNECT(.srq = srq, .buffer = buffer),
                          CONNECT(.srq = srq, .buffer = buffer)};

    for (size_t i = 0; i < 2; i++) {
        if (initiator())
            POST(ends[i], SEND, .local = i, .length = length);
        else
            POST_RECV(ends[i], i, i * length, length);
    }
    for (size_t i = 0; i < 2; i++) {
        const struct ibv_wc wc = NEXT_WC(initiator() ? ends[i]->send_cq : ends[i]->recv_cq);

        CHECK_EQ(wc.status, IBV_WC_SUCCESS);
        if (target())
            expect_from_peer(ends[i], wc.wr_id * length, length, i);
    }
}

PAIR(receives_use_the_pd_of_the_srq)
{
    struct ibv_srq *srq = new_srq(1);
    struct buffer *buffer = new_buffer(KIB);
    struct ibv_cq *cq = new_cq(1, NULL);

    if (target())
        dev.queue_pd = OWN(ibv_alloc_pd(dev.context));
    struct end *end = CONNECT(.srq = srq, .buffer = buffer, .send_cq = cq, .recv_cq = cq);
    if (initiator()) {
        PERFORM(end, SEND, .length = 100);
    } else {
        POST_RECV(end, 1, 0, 100);
        EXPECT_MESSAGE(end, 1, 0, 100, 0);
    }
}

PAIR(limit_fires_once_when_fewer_receives_remain)
{
    struct end *end = CONNECT(.srq = new_srq(8));
    struct ibv_srq *srq = end->options.srq;

    for (size_t i = 0; i < 5; i++)
        POST_RECV(end, i, 0, 0);
    CHECK_OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 3}, IBV_SRQ_LIMIT));
    CHECK_EQ(query_srq(srq).srq_limit, 3);
    consume(end, 0);
    consume(end, 1);
    EXPECT_NO_EVENT();
    consume(end, 2);
    if (target()) {
        EXPECT_EVENT(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
        CHECK_EQ(query_srq(srq).srq_limit, 0);
    }
    consume(end, 3);
    EXPECT_NO_EVENT();
}

PAIR(resize_keeps_the_receives)
{
    NEED(dev.limits.device_cap_flags & IBV_DEVICE_SRQ_RESIZE, "SRQ resizing");
    struct end *end = CONNECT(.srq = new_srq(4));
    struct ibv_srq *srq = end->options.srq;
    const uint32_t depth = query_srq(srq).max_wr;

    for (size_t i = 0; i < depth; i++)
        POST_RECV(end, i, 0, 0);
    CHECK_EQ(post_recv(end, 0, 0, 0), ENOMEM);
    CHECK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 1}, IBV_SRQ_MAX_WR));
    consume(end, 0);
    CHECK_OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 40}, IBV_SRQ_MAX_WR));
    CHECK(query_srq(srq).max_wr >= 40);
    for (size_t i = depth; i < 40; i++)
        POST_RECV(end, i, 0, 0);
    for (size_t i = 1; i < 40; i++)
        consume(end, i);
}

PAIR(qp_in_error_leaves_the_receives_to_the_others)
{
    struct ibv_srq *srq = new_srq(8);
    struct end *failing = CONNECT(.srq = srq);
    struct end *healthy = CONNECT(.srq = srq);

    for (size_t i = 0; i < 3; i++)
        POST_RECV(healthy, i, 0, 0);
    consume(failing, 0);
    MEET();
    CHECK_OK(set_state(failing, IBV_QPS_ERR));
    EXPECT_EVENT(IBV_EVENT_QP_LAST_WQE_REACHED, failing->qp);
    EXPECT_EMPTY(failing->recv_cq);
    consume(healthy, 1);
    DESTROY(failing->qp);
    consume(healthy, 2);
}

PAIR(destroying_a_qp_frees_the_slots_of_its_unpolled_entries)
{
    struct ibv_srq *srq = new_srq(4);
    struct end *first = CONNECT(.srq = srq);
    struct end *second = CONNECT(.srq = srq);
    const uint32_t depth = query_srq(srq).max_wr;

    for (size_t i = 0; i < depth; i++) {
        if (initiator())
            PERFORM(first, SEND, .length = 0);
        else
            POST_RECV(first, i, 0, 0);
    }
    MEET();
    DESTROY(first->qp);
    for (size_t i = 0; i < depth; i++)
        POST_RECV(second, 100 + i, 0, 0);
    consume(second, 100);
}

SOLO(refusals)
{
    struct end *end = NEW_END(.srq = new_srq(4));
    struct ibv_srq *srq = end->options.srq;
    const struct ibv_srq_attr attr = query_srq(srq);
    struct ibv_sge *list = OWN(calloc(attr.max_sge + 1, sizeof(*list)));
    struct ibv_srq_attr too_many = {.max_wr = (uint32_t)dev.limits.max_srq_wr + 1,
                                    .srq_limit = attr.max_wr + 1};
    struct ibv_recv_wr *bad = NULL;

    join_ends(end, end);
    CHECK_EQ(post_recv_list(end, 0, list, (int)attr.max_sge + 1), EINVAL);
    CHECK(ibv_post_recv(end->qp, &(struct ibv_recv_wr){0}, &bad));
    CHECK_EQ(ibv_modify_srq(srq, &too_many, IBV_SRQ_LIMIT), EINVAL);
    CHECK_EQ(ibv_modify_srq(srq, &too_many, IBV_SRQ_MAX_WR), EINVAL);
    CHECK_EQ(query_srq(srq).max_wr, attr.max_wr);
}
