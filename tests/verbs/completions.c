/* Completion queues: polling by both interfaces, sharing, resizing, overrun, timestamps. */
#include "harness/harness.h"

static struct end *loop_on(struct ibv_cq *cq)
{
    struct end *end = NEW_END(.send_cq = cq, .recv_cq = cq, .size = 4 * KIB);

    join_ends(end, end);
    return end;
}

/* Leaves `count` completions, numbered from `first`, in the end's CQ. */
static void leave_completions(struct end *end, uint64_t first, size_t count)
{
    store_word(end->buffer, 0, 0);
    store_word(end->buffer, 8, 1);
    for (size_t i = 0; i < count; i++)
        POST(end, RDMA_WRITE, .id = first + i);
    /* The fence keeps this write behind the completion of the read, and so of all before it. */
    POST(end, RDMA_READ, .unsignaled = true);
    POST(end, RDMA_WRITE, .local = 8, .length = 8, .unsignaled = true, .flags = IBV_SEND_FENCE);
    AWAIT(load_word(end->buffer, 0) == 1);
    expect_word(end->buffer, 0, 1);
}

static struct ibv_cq_ex *new_extended_cq(uint64_t fields)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = DEPTH, .wc_flags = fields};

    return OWN(ibv_create_cq_ex(dev.context, &attr));
}

SOLO(poll_takes_no_more_than_asked)
{
    struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, DEPTH, NULL, NULL, 0));
    struct ibv_wc wcs[8] = {[3].wr_id = 99};

    CHECK_EQ(ibv_poll_cq(cq, 8, wcs), 0);
    leave_completions(loop_on(cq), 0, 5);
    CHECK_EQ(ibv_poll_cq(cq, 0, wcs), 0);
    CHECK_EQ(ibv_poll_cq(cq, 3, wcs), 3);
    CHECK_EQ(wcs[3].wr_id, 99);
    CHECK_EQ(ibv_poll_cq(cq, 5, wcs + 3), 2);
    for (size_t i = 0; i < 5; i++)
        CHECK_EQ(wcs[i].wr_id, i);
}

SOLO(extended_batch_walks_entries_of_several_qps)
{
    struct ibv_cq_ex *cq = new_extended_cq(IBV_WC_EX_WITH_QP_NUM);
    struct end *ends[] = {loop_on(ibv_cq_ex_to_cq(cq)), loop_on(ibv_cq_ex_to_cq(cq))};
    struct ibv_poll_cq_attr attr = {0};

    CHECK_EQ(ibv_start_poll(cq, &attr), ENOENT);
    for (size_t i = 0; i < 4; i++)
        leave_completions(ends[i % 2], 2 * i, 2);
    CHECK_OK(ibv_start_poll(cq, &attr));
    for (size_t i = 0; i < 8; i++) {
        CHECK_EQ(cq->wr_id, i);
        CHECK_EQ(cq->status, IBV_WC_SUCCESS);
        CHECK_EQ(ibv_wc_read_opcode(cq), IBV_WC_RDMA_WRITE);
        CHECK_EQ(ibv_wc_read_qp_num(cq), ends[i / 2 % 2]->qp->qp_num);
        CHECK_EQ(ibv_next_poll(cq), i < 7 ? 0 : ENOENT);
    }
    ibv_end_poll(cq);
    CHECK_EQ(ibv_start_poll(cq, &attr), ENOENT);
}

SOLO(batch_that_ends_early_leaves_the_rest_for_either_interface)
{
    struct ibv_cq_ex *cq = new_extended_cq(0);
    struct end *end = loop_on(ibv_cq_ex_to_cq(cq));

    leave_completions(end, 0, 4);
    CHECK_OK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
    CHECK_OK(ibv_next_poll(cq));
    /* Programs post from inside a batch. */
    POST(end, RDMA_WRITE, .id = 4);
    CHECK_EQ(cq->wr_id, 1);
    ibv_end_poll(cq);
    for (size_t i = 2; i <= 4; i++)
        EXPECT_WC(end->send_cq, i, SUCCESS);
}

static uint64_t device_clock(void)
{
    struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};

    CHECK_OK(ibv_query_rt_values_ex(dev.context, &values));
    CHECK_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
    return (uint64_t)values.raw_clock.tv_sec * AR_SECOND + (uint64_t)values.raw_clock.tv_nsec;
}

PAIR(timestamps_tell_when_work_completed_not_when_it_was_polled)
{
    NEED(dev.attr.completion_timestamp_mask && dev.attr.hca_core_clock, "timestamps");
    struct ibv_cq_ex *cq = new_extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
                                           IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
    const uint64_t wall_before_ns = ar_clock_ns(CLOCK_REALTIME);
    const uint64_t before = device_clock();
    struct end *end = CONNECT(.recv_cq = ibv_cq_ex_to_cq(cq));

    if (initiator()) {
        PERFORM(end, SEND, .length = 0);
        PERFORM(end, SEND, .length = 0);
        MEET();
        return;
    }
    POST_RECV(end, 1, 0, 0);
    POST_RECV(end, 2, 0, 0);
    MEET();

    const uint64_t after = device_clock();
    CHECK_OK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
    const uint64_t first = ibv_wc_read_completion_ts(cq);
    const uint64_t wall_ns = ibv_wc_read_completion_wallclock_ns(cq);
    CHECK(before <= first && first <= after);
    CHECK(wall_before_ns <= wall_ns + AR_SECOND &&
          wall_ns <= ar_clock_ns(CLOCK_REALTIME) + AR_SECOND);
    CHECK_OK(ibv_next_poll(cq));
    CHECK(ibv_wc_read_completion_ts(cq) >= first);
    ibv_end_poll(cq);
}

static void remove_entries(bool by_reset)
{
    struct ibv_cq *cq = new_cq(DEPTH, NULL);
    struct end *leaving = loop_on(cq);
    struct end *staying = loop_on(cq);

    for (size_t i = 0; i < 3; i++) {
        leave_completions(leaving, 100, 2);
        leave_completions(staying, 2 * i, 2);
    }
    if (by_reset)
        CHECK_OK(set_state(leaving, IBV_QPS_RESET));
    else
        DESTROY(leaving->qp);
    for (size_t i = 0; i < 6; i++)
        EXPECT_WC(cq, i, SUCCESS);
    EXPECT_EMPTY(cq);
}

SOLO(destroying_a_qp_removes_its_entries)
{
    remove_entries(false);
}

SOLO(resetting_a_qp_removes_its_entries)
{
    remove_entries(true);
}

SOLO(resize_keeps_the_entries)
{
    struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, 8, NULL, NULL, 0));
    struct end *end = loop_on(cq);

    /* So that the entries wrap round the end of the old ring. */
    for (size_t i = 0; i < 13; i++)
        PERFORM(end, RDMA_WRITE, .id = i);
    leave_completions(end, 0, 6);
    CHECK_EQ(ibv_resize_cq(cq, 2), EINVAL);
    CHECK_OK(ibv_resize_cq(cq, 100));
    CHECK(cq->cqe >= 100);
    leave_completions(end, 6, 40);
    CHECK_OK(ibv_resize_cq(cq, 50));
    CHECK_EQ(ibv_resize_cq(cq, 0), EINVAL);
    CHECK_EQ(ibv_resize_cq(cq, dev.limits.max_cqe + 1), EINVAL);
    for (size_t i = 0; i < 46; i++)
        EXPECT_WC(cq, i, SUCCESS);
}

SOLO(cq_holds_as_many_entries_as_it_reports)
{
    struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, 5, NULL, NULL, 0));

    CHECK(cq->cqe >= 5);
    leave_completions(loop_on(cq), 0, (size_t)cq->cqe);
    EXPECT_NO_EVENT();
    for (int i = 0; i < cq->cqe; i++)
        EXPECT_WC(cq, (uint64_t)i, SUCCESS);
}

SOLO(overrun_is_an_event_and_fatal_to_the_qp)
{
    struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, 4, NULL, NULL, 0));
    struct end *end = loop_on(cq);

    for (int i = 0; i <= cq->cqe; i++)
        POST(end, RDMA_WRITE, .id = 1);
    EXPECT_EVENT(IBV_EVENT_CQ_ERR, cq);
    if (dev.is_anyrdma) {
        EXPECT_EVENT(IBV_EVENT_QP_FATAL, end->qp);
        CHECK_EQ(state_of(end), IBV_QPS_ERR);
    }
}

SOLO(overrun_can_be_ignored)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = 4,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};

    only_anyrdma();
    struct ibv_cq *cq = ibv_cq_ex_to_cq(OWN(ibv_create_cq_ex(dev.context, &attr)));
    struct end *end = loop_on(cq);
    leave_completions(end, 0, (size_t)cq->cqe + 3);
    EXPECT_NO_EVENT();
    CHECK_EQ(state_of(end), IBV_QPS_RTS);
    CHECK_EQ(NEXT_WC(cq).status, IBV_WC_SUCCESS);
}

/* A poller that serves the queues itself gets some completions without their entering the CQ. */
SOLO(overrun_counts_the_completions_that_one_poll_takes)
{
    only_local_link();
    use_thread_domain();

    struct ibv_cq *cq = new_cq(15, NULL);
    struct end *sender = NEW_END();
    struct end *receiver = NEW_END(.recv_cq = cq);
    struct ibv_wc wc[32];

    join_ends(sender, receiver);
    for (int round = 0; round <= 100; round++) {
        const int count = cq->cqe + (round == 100);

        for (int i = 0; i < 1000; i++)
            CHECK_EQ(ibv_poll_cq(cq, 32, wc), 0);
        for (int i = 0; i < count; i++) {
            POST_RECV(receiver, 0, 0, 0);
            POST(sender, SEND);
        }
        for (int taken = 0; taken < cq->cqe;)
            taken += ibv_poll_cq(cq, 32, wc);
        for (int i = 0; i < cq->cqe; i++)
            EXPECT_WC(sender->send_cq, 0, SUCCESS);
        CHECK(round == 100 || !is_readable(dev.context->async_fd, 0));
    }
    EXPECT_EVENT(IBV_EVENT_CQ_ERR, cq);
}

SOLO(wall_clock_time_is_the_same_at_each_reading)
{
    struct ibv_cq_init_attr_ex init = {.cqe = 4,
                                       .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};

    only_anyrdma();
    struct ibv_cq_ex *cq = OWN(ibv_create_cq_ex(dev.context, &init));
    struct end *end = NEW_END(.send_cq = ibv_cq_ex_to_cq(cq));
    const uint64_t before_ns = ar_clock_ns(CLOCK_REALTIME);

    join_ends(end, end);
    POST(end, RDMA_WRITE);
    AWAIT(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);

    const uint64_t stamp_ns = ibv_wc_read_completion_wallclock_ns(cq);
    CHECK(before_ns <= stamp_ns && stamp_ns <= ar_clock_ns(CLOCK_REALTIME));
    for (int i = 0; i < 100; i++)
        CHECK_EQ(ibv_wc_read_completion_wallclock_ns(cq), stamp_ns);
    ibv_end_poll(cq);
}
