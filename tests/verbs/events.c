/* Asynchronous events. Those of SRQs, CQs and SQD are tested with their topics. */
#include "harness/harness.h"

PAIR(access_error_is_reported_to_the_target)
{
    struct end *end = CONNECT();

    warm_up(end);
    if (initiator()) {
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .remote = 60 * KIB, .length = 32 * KIB);
    } else {
        EXPECT_EVENT(IBV_EVENT_QP_ACCESS_ERR, end->qp);
        CHECK_EQ(state_of(end), IBV_QPS_ERR);
    }
    EXPECT_NO_EVENT();
}

PAIR(invalid_request_is_reported_to_the_target)
{
    struct end *end = CONNECT();

    if (initiator())
        PERFORM_FAILS(end, REM_INV_REQ_ERR, ATOMIC_CMP_AND_SWP, .remote = 1);
    else
        EXPECT_EVENT(IBV_EVENT_QP_REQ_ERR, end->qp);
}

PAIR(first_request_in_rtr_establishes_communication)
{
    struct end *end = NEW_END();

    swap_addresses(end);
    advance(end, initiator() ? IBV_QPS_RTS : IBV_QPS_RTR);
    EXPECT_NO_EVENT();
    MEET();
    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .length = 32 * KIB);
        PERFORM(end, RDMA_WRITE, .length = 8);
    } else {
        EXPECT_EVENT(IBV_EVENT_COMM_EST, end->qp);
        expect_from_peer(end, 0, 32 * KIB, 0);
    }
    MEET();
    EXPECT_NO_EVENT();
}

static struct end *end_with_unread_event(void)
{
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    struct end *end = NEW_END();

    join_ends(end, end);
    CHECK_OK(ibv_modify_qp(end->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    CHECK(is_readable(dev.context->async_fd, PATIENCE_NS / AR_MS));
    return end;
}

SOLO(destroying_an_object_withdraws_its_unread_events)
{
    struct end *first = end_with_unread_event();
    struct end *second = end_with_unread_event();
    struct ibv_async_event event;

    DESTROY(first->qp);
    EXPECT_EVENT(IBV_EVENT_SQ_DRAINED, second->qp);
    EXPECT_NO_EVENT();
    CHECK_OK(fcntl(dev.context->async_fd, F_SETFL, O_NONBLOCK));
    CHECK_FAILS(ibv_get_async_event(dev.context, &event), EAGAIN);
}

SOLO(the_other_unread_events_keep_their_order)
{
    struct end *ends[30];

    for (size_t i = 0; i < ar_countof(ends); i++)
        ends[i] = end_with_unread_event();
    for (size_t i = ar_countof(ends); i; i -= 3)
        DESTROY(ends[i - 1]->qp);
    for (size_t i = 0; i < ar_countof(ends); i++)
        if (i % 3 != 2)
            EXPECT_EVENT(IBV_EVENT_SQ_DRAINED, ends[i]->qp);
    EXPECT_NO_EVENT();
}

SOLO(events_go_to_the_context_of_their_object)
{
    struct ibv_context *other = open_context();

    end_with_unread_event();
    CHECK(!is_readable(other->async_fd, QUIET_MS));
}

static atomic_bool destroyed;

static void *destroy_in_thread(void *object)
{
    DESTROY(object);
    destroyed = true;
    return NULL;
}

static pthread_t start_blocked_destroy(void *object)
{
    pthread_t thread = 0;

    CHECK_OK(pthread_create(&thread, NULL, destroy_in_thread, object));
    sleep_us(2000UL * QUIET_MS);
    CHECK(!destroyed);
    return thread;
}

SOLO(destroying_a_qp_waits_for_the_acknowledgement)
{
    struct end *end = end_with_unread_event();
    struct ibv_async_event event;

    CHECK_OK(ibv_get_async_event(dev.context, &event));

    const pthread_t thread = start_blocked_destroy(end->qp);
    ibv_ack_async_event(&event);
    CHECK_OK(pthread_join(thread, NULL));
}

SOLO(destroying_a_cq_waits_for_the_acknowledgement)
{
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));
    struct end *end = NEW_END(.channel = channel);
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    join_ends(end, end);
    CHECK_OK(ibv_req_notify_cq(end->send_cq, 0));
    PERFORM(end, RDMA_WRITE, .length = 0);
    CHECK_OK(ibv_get_cq_event(channel, &cq, &context));
    DESTROY(end->qp);

    const pthread_t thread = start_blocked_destroy(cq);
    ibv_ack_cq_events(cq, 1);
    CHECK_OK(pthread_join(thread, NULL));
}

static _Atomic pid_t waiter;

static void ignore(int number)
{
    (void)number;
}

static void *wait_for_an_event(void *context)
{
    struct ibv_async_event event;

    waiter = gettid();
    CHECK_FAILS(ibv_get_async_event(context, &event), EINTR);
    return NULL;
}

/* By its first argument, since under an emulator the call has another machine's number. */
static bool waiter_is_in_a_call_on(int fd)
{
    char text[64];

    snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", waiter);
    FILE *file = fopen(text, "re");
    const char *arguments = file && fgets(text, sizeof(text), file) ? strchr(text, ' ') : NULL;
    if (file)
        fclose(file);
    return arguments && strtol(arguments, NULL, 16) == fd;
}

/* With an adapter, that thread is only inside read(2). */
SOLO(device_can_be_closed_while_a_thread_waits_on_it)
{
    struct ibv_context *context = open_test_device();
    pthread_t thread;

    CHECK_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
    CHECK_OK(pthread_create(&thread, NULL, wait_for_an_event, context));
    AWAIT(waiter_is_in_a_call_on(context->async_fd));
    CHECK_OK(ibv_close_device(context));
    for (size_t size = 16; size < 4096; size += 16)
        memset(OWN(malloc(size)), 1, size);
    CHECK_OK(pthread_kill(thread, SIGUSR1));
    CHECK_OK(pthread_join(thread, NULL));
}
