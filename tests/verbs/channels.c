/* Completion channels: arming, solicited events, descriptors, moderation. */
#include <sys/epoll.h>
#include <sys/time.h>

#include "harness/harness.h"

static struct ibv_comp_channel *channel;

static struct end *connect_with_channel(void)
{
    channel = OWN(ibv_create_comp_channel(dev.context));
    struct end *end = CONNECT(.channel = channel);

    for (size_t i = 0; i < 8; i++)
        POST_RECV(end, i, 0, 0);
    return end;
}

static void expect_cq_event(struct ibv_cq *expected)
{
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    CHECK_OK(ibv_get_cq_event(channel, &cq, &context));
    CHECK(cq == expected && context == cq->cq_context);
    ibv_ack_cq_events(cq, 1);
}

/* Both processes call it. Returns once the message has completed at the target. */
static void deliver(struct end *end, unsigned flags)
{
    MEET();
    if (initiator())
        PERFORM(end, SEND, .flags = flags);
    MEET();
}

PAIR(one_event_for_each_arming)
{
    struct end *end = connect_with_channel();

    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    CHECK(!is_readable(channel->fd, QUIET_MS));
    deliver(end, 0);
    deliver(end, 0);
    if (target())
        expect_cq_event(end->recv_cq);
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

/* UCX counts on this: it arms and sleeps without polling again. */
PAIR(arming_reports_an_entry_that_no_event_has_covered)
{
    only_anyrdma();
    struct end *end = connect_with_channel();

    deliver(end, 0);
    if (target()) {
        CHECK(!is_readable(channel->fd, QUIET_MS));
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 1));
        CHECK(!is_readable(channel->fd, QUIET_MS));
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
        CHECK(is_readable(channel->fd, 1000));
        expect_cq_event(end->recv_cq);
        /* Or a program that arms before it polls would never stop waking. */
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
        CHECK(!is_readable(channel->fd, QUIET_MS));
    }
}

PAIR(solicited_only)
{
    struct end *end = connect_with_channel();

    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 1));
    deliver(end, 0);
    CHECK(!is_readable(channel->fd, QUIET_MS));
    deliver(end, IBV_SEND_SOLICITED);
    if (target())
        expect_cq_event(end->recv_cq);
    /* Asking for less does not undo asking for all. */
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 1));
    deliver(end, 0);
    if (target())
        expect_cq_event(end->recv_cq);
}

PAIR(error_counts_as_solicited)
{
    struct end *end = connect_with_channel();

    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 1));
    CHECK_OK(set_state(end, IBV_QPS_ERR));
    expect_cq_event(end->recv_cq);
    EXPECT_WC(end->recv_cq, 0, WR_FLUSH_ERR);
}

PAIR(descriptor_works_with_epoll_and_nonblocking_mode)
{
    struct end *end = connect_with_channel();
    struct ibv_cq *mine = initiator() ? end->send_cq : end->recv_cq;
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    const int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    CHECK_OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &event));
    for (size_t i = 0; i < 8; i++) {
        CHECK_FAILS(ibv_get_cq_event(channel, &cq, &context), EAGAIN);
        CHECK_OK(ibv_req_notify_cq(mine, 0));
        MEET();
        if (initiator())
            POST(end, SEND, .id = i);
        CHECK_EQ(epoll_wait(epoll, &event, 1, PATIENCE_NS / AR_MS), 1);
        expect_cq_event(mine);
        EXPECT_WC(mine, i, SUCCESS);
    }
}

/* The usual loop: poll, arm, poll again, sleep. A lost wake-up hangs it. */
static struct ibv_wc sleep_for_completion(struct ibv_cq *cq, bool in_poll)
{
    struct ibv_wc wc;

    while (!poll_one(cq, &wc)) {
        CHECK_OK(ibv_req_notify_cq(cq, 0));
        if (poll_one(cq, &wc))
            break;
        CHECK(!in_poll || is_readable(channel->fd, PATIENCE_NS / AR_MS));
        expect_cq_event(cq);
    }
    CHECK_EQ(wc.status, IBV_WC_SUCCESS);
    return wc;
}

PAIR(no_wake_up_is_lost)
{
    uint64_t random = test_seed() + (uint64_t)rank;

    channel = OWN(ibv_create_comp_channel(dev.context));
    struct ibv_cq *cq = new_cq(DEPTH, channel);
    struct end *end = CONNECT(.send_cq = cq, .recv_cq = cq);
    for (uint64_t i = 0; i < 600; i++) {
        if (i % 2 == (uint64_t)rank)
            POST_RECV(end, i, 0, 0);
        else
            POST(end, SEND, .id = i);
        CHECK_EQ(sleep_for_completion(cq, i / 100 % 2).wr_id, i);
        for (uint64_t spins = draw_below(&random, 300); spins; spins--)
            ar_cpu_relax();
    }
}

PAIR(dead_peer_wakes_a_sleeper)
{
    channel = OWN(ibv_create_comp_channel(dev.context));
    struct end *end = CONNECT(.channel = channel, .impatient = true);

    if (target())
        await_death();
    CHECK_OK(ibv_req_notify_cq(end->send_cq, 0));
    POST(end, SEND, .id = 1);
    kill_peer();
    expect_cq_event(end->send_cq);
    EXPECT_WC(end->send_cq, 1, RETRY_EXC_ERR);
}

static void destroy_with_an_unread_event(void)
{
    struct end *end = connect_with_channel();

    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    deliver(end, 0);
    if (initiator())
        return;
    CHECK(is_readable(channel->fd, PATIENCE_NS / AR_MS));
    DESTROY(end->qp);
    DESTROY(end->recv_cq);
    CHECK(!is_readable(channel->fd, 0));
}

PAIR(destroying_a_cq_withdraws_its_unread_event)
{
    destroy_with_an_unread_event();
}

PAIR(unread_event_is_withdrawn_without_preadv2)
{
    forbid(SYS_preadv2, EOPNOTSUPP);
    destroy_with_an_unread_event();
}

static void ignore_signal(int number)
{
    (void)number;
}

SOLO(signal_interrupts_the_wait)
{
    const struct itimerval often = {{0, 2000}, {0, 2000}};
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    channel = OWN(ibv_create_comp_channel(dev.context));
    CHECK_OK(ibv_req_notify_cq(new_cq(1, channel), 0));
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &often, NULL));
    CHECK_FAILS(ibv_get_cq_event(channel, &cq, &context), EINTR);
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

PAIR(moderation_holds_the_event_for_a_count_or_a_period)
{
    const struct ibv_cq_moderation_caps caps = dev.attr.cq_mod_caps;
    struct ibv_modify_cq_attr attr = {IBV_CQ_ATTR_MODERATE, {3, caps.max_cq_period}};

    NEED(caps.max_cq_count, "CQ moderation");
    struct end *end = connect_with_channel();
    CHECK_OK(ibv_modify_cq(end->recv_cq, &attr));
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));

    const uint64_t start_ns = ar_now_ns();
    deliver(end, 0);
    if (target()) {
        expect_cq_event(end->recv_cq);
        CHECK(ar_now_ns() - start_ns >= caps.max_cq_period * AR_US);
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    }
    for (int i = 0; i < 3; i++)
        deliver(end, 0);
    if (target() && dev.is_local)
        CHECK(is_readable(channel->fd, 0));
    attr.attr_mask = IBV_CQ_ATTR_RESERVED;
    CHECK_EQ(ibv_modify_cq(end->recv_cq, &attr), EINVAL);
}
