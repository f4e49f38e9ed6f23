/* Several threads on one device: on objects of their own, and on the same ones. */
#include "harness/harness.h"

#define THREADS 4
#define MESSAGES ((size_t)500)

static struct end *ends[THREADS];
static atomic_size_t taken;
static atomic_bool stop;

static void run_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];

    for (size_t i = 0; i < THREADS; i++)
        CHECK_OK(pthread_create(&threads[i], NULL, body, &ends[i]));
    for (size_t i = 0; i < THREADS; i++)
        CHECK_OK(pthread_join(threads[i], NULL));
}

static size_t thread_number(void *argument)
{
    return (size_t)((struct end **)argument - ends);
}

static void *stream_both_ways(void *argument)
{
    struct end *end = ends[thread_number(argument)];

    for (size_t i = 0; i < MESSAGES; i += 20) {
        for (size_t j = 0; j < 20; j++) {
            POST_RECV(end, j, (20 + j) * KIB, KIB);
            POST(end, SEND, .id = j, .local = i, .length = i + j);
        }
        for (size_t j = 0; j < 20; j++) {
            EXPECT_MESSAGE(end, j, (20 + j) * KIB, i + j, i);
            EXPECT_WC(end->send_cq, j, SUCCESS);
        }
        PERFORM(end, RDMA_READ, .local = 44 * KIB, .remote = i, .length = 16 * KIB);
        expect_from_peer(end, 44 * KIB, 16 * KIB, i);
    }
    return NULL;
}

PAIR(each_thread_has_its_own_queues)
{
    for (size_t i = 0; i < THREADS; i++)
        ends[i] = CONNECT();
    run_threads(stream_both_ways);
}

PAIR(each_thread_has_a_thread_domain)
{
    for (size_t i = 0; i < THREADS; i++) {
        use_thread_domain();
        ends[i] = CONNECT();
    }
    run_threads(stream_both_ways);
}

PAIR(thread_domain_passes_from_thread_to_thread)
{
    use_thread_domain();
    ends[0] = CONNECT();
    for (int i = 0; i < 3; i++) {
        pthread_t thread = 0;

        CHECK_OK(pthread_create(&thread, NULL, stream_both_ways, &ends[0]));
        CHECK_OK(pthread_join(thread, NULL));
        CHECK_ALIVE(ends[0]);
    }
}

/* Each message carries a number that no other has, and each is taken exactly once. */
static atomic_bool seen[THREADS * MESSAGES];

static bool take_one(struct end *end)
{
    struct ibv_wc wc;

    if (!poll_one(initiator() ? end->send_cq : end->recv_cq, &wc))
        return false;
    CHECK_EQ(wc.status, IBV_WC_SUCCESS);

    const size_t number = initiator() ? wc.wr_id : wc.imm_data;
    CHECK(number < ar_countof(seen) && !atomic_exchange(&seen[number], true));
    if (target()) {
        CHECK_PATTERN(end->buffer->bytes + wc.wr_id * KIB, wc.byte_len, end->peer.memory.seed,
                      number);
        POST_RECV(end, wc.wr_id, wc.wr_id * KIB, KIB);
    }
    taken++;
    return true;
}

static void *crowd(void *argument)
{
    const size_t first = thread_number(argument) * MESSAGES;
    struct end *end = ends[thread_number(argument)];

    for (size_t i = first; initiator() && i < first + MESSAGES; i++) {
        UNTIL(post(end, REQUEST(SEND_WITH_IMM, .id = i, .local = i, .length = i % KIB,
                                .immediate = (uint32_t)i)) == 0)
            take_one(end);
    }
    while (taken < ar_countof(seen))
        AWAIT(take_one(end) || taken == ar_countof(seen));
    return NULL;
}

static void run_crowd(void)
{
    for (size_t i = 0; target() && i < DEPTH; i++)
        POST_RECV(ends[0], i, i * KIB, KIB);
    MEET();
    run_threads(crowd);
    accept_bytes(ends[0]->buffer, 0, DEPTH * KIB);
}

PAIR(threads_share_one_qp)
{
    use_locks();
    ends[0] = CONNECT(.send_cq = new_cq(THREADS * MESSAGES, NULL));
    for (size_t i = 1; i < THREADS; i++)
        ends[i] = ends[0];
    run_crowd();
}

PAIR(threads_share_cqs_and_an_srq)
{
    use_locks();
    ends[0] = CONNECT(.send_cq = new_cq(THREADS * MESSAGES, NULL), .srq = new_srq(DEPTH));
    for (size_t i = 1; i < THREADS; i++)
        ends[i] = CONNECT(.srq = ends[0]->options.srq, .buffer = ends[0]->buffer,
                          .send_cq = ends[0]->send_cq, .recv_cq = ends[0]->recv_cq);
    run_crowd();
}

/* Makes and destroys objects around the CQs that another thread is using. */
static void *churn(void *argument)
{
    const struct end *busy = argument;
    uint8_t *pages = map_pages(4 * dev.page);

    while (!stop) {
        struct ibv_cq *cq = OWN(ibv_create_cq(dev.context, 8, NULL, NULL, 0));
        struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, pages, 4 * dev.page, IBV_ACCESS_LOCAL_WRITE));
        struct end *end = NEW_END(.buffer = busy->buffer, .send_cq = cq, .recv_cq = busy->recv_cq);

        join_ends(end, end);
        PERFORM(end, RDMA_READ, .list = &(struct ibv_sge){(uintptr_t)pages, 999, mr->lkey},
                .count = 1);
        CHECK_PATTERN(pages, 999, busy->buffer->seed, 0);
        DESTROY(end->qp);
        DESTROY(mr);
        DESTROY(cq);
        taken++;
    }
    return NULL;
}

PAIR(objects_come_and_go_beside_traffic)
{
    pthread_t threads[2];

    use_locks();
    ends[0] = CONNECT();
    for (size_t i = 0; i < ar_countof(threads); i++)
        CHECK_OK(pthread_create(&threads[i], NULL, churn, ends[0]));
    for (bool more = true; more;) {
        stream_both_ways(&ends[0]);

        const bool wanted = taken < 20;
        more = exchange_number(wanted) || wanted;
    }
    stop = true;
    for (size_t i = 0; i < ar_countof(threads); i++)
        CHECK_OK(pthread_join(threads[i], NULL));
}

static void *post_until_flushed(void *argument)
{
    struct end *end = argument;

    do {
        POST(end, RDMA_WRITE, .remote = 32 * KIB, .length = 9000);
        taken++;
    } while (NEXT_WC(end->send_cq).status == IBV_WC_SUCCESS);
    return NULL;
}

PAIR(one_thread_fails_the_qp_that_another_uses)
{
    use_locks();
    for (int round = 0; round < 5; round++) {
        struct end *end = CONNECT();
        pthread_t thread = 0;

        if (target()) {
            expect_from_peer(end, 32 * KIB, 9000, 0);
            continue;
        }
        taken = 0;
        CHECK_OK(pthread_create(&thread, NULL, post_until_flushed, end));
        AWAIT(taken > 10);
        CHECK_OK(set_state(end, IBV_QPS_ERR));
        CHECK_OK(pthread_join(thread, NULL));
    }
}

static void *wait_for_an_event(void *channel)
{
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    ibv_get_cq_event(channel, &cq, &context);
    FAIL("the wait ended by itself");
}

PAIR(thread_may_be_cancelled_while_it_waits)
{
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));
    pthread_t thread = 0;
    void *result = NULL;

    use_locks();
    struct end *end = CONNECT(.channel = channel);
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    CHECK_OK(pthread_create(&thread, NULL, wait_for_an_event, channel));
    sleep_us(3000);
    CHECK_OK(pthread_cancel(thread));
    CHECK_OK(pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED);
    CHECK_ALIVE(end);
    CHECK(is_readable(channel->fd, PATIENCE_NS / AR_MS));
}
