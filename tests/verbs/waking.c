/*
 * Waking a program that sleeps on a completion channel. A sender on the same host signals the
 * channel itself, which shows while the receiver and its device's thread are stopped.
 */
#include <fcntl.h>
#include <sys/resource.h>

#include "harness/harness.h"

static struct ibv_comp_channel *channel;
static int peer_channel_fd;

static void make_channel(void)
{
    only_local_link();
    channel = OWN(ibv_create_comp_channel(dev.context));
    CHECK_OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
    peer_channel_fd = (int)exchange_number((uint64_t)channel->fd);
}

static uint64_t peer_tokens(void)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fdinfo/%d", peer_pid(), peer_channel_fd);
    return proc_field(path, "eventfd-count:", 16);
}

/* As many programs do, it takes a readable descriptor for a promise of an event. */
static void take_event(struct ibv_cq *expected)
{
    struct ibv_cq *cq = NULL;
    void *context = NULL;

    CHECK(is_readable(channel->fd, (int)(PATIENCE_NS / AR_MS)));
    CHECK_OK(ibv_get_cq_event(channel, &cq, &context));
    CHECK(cq == expected);
    ibv_ack_cq_events(cq, 1);
}

/* ... and an event for a promise of a completion. */
static void take_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;

    take_event(cq);
    CHECK(poll_one(cq, &wc));
    CHECK_EQ(wc.status, IBV_WC_SUCCESS);
}

static void prepare_to_sleep(struct end *end, bool solicited_only)
{
    if (target()) {
        POST_RECV(end, 0, 0, KIB);
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, solicited_only));
    }
    MEET();
}

/* Both processes call it. The first signal has to wait for the descriptor to be sent over. */
static void await_direct_signal(struct end *end, struct request request)
{
    bool signalled = false;

    UNTIL(signalled) {
        prepare_to_sleep(end, request.flags & IBV_SEND_SOLICITED);
        if (initiator()) {
            stop_peer();
            CHECK_OK(post(end, &request));
            signalled = peer_tokens() == 1;
            continue_peer();
            EXPECT_WC(end->send_cq, 0, SUCCESS);
        } else {
            take_completion(end->recv_cq);
            accept_bytes(end->buffer, 0, KIB);
            CHECK(!is_readable(channel->fd, 0));
        }
        signalled |= exchange_number(signalled);
    }
}

static struct end *connect_sleeper(struct end_options options)
{
    options.channel = channel;

    struct end *end = connect_end(new_end(options));
    await_direct_signal(end, *REQUEST(SEND, .length = 8));
    return end;
}

PAIR(sender_signals_for_every_kind_of_message)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    await_direct_signal(end, *REQUEST(SEND_WITH_IMM, .length = 900));
    await_direct_signal(end, *REQUEST(RDMA_WRITE_WITH_IMM, .length = 100));
    await_direct_signal(end, *REQUEST(SEND, .flags = IBV_SEND_SOLICITED));
    connect_sleeper((struct end_options){.srq = new_srq(DEPTH)});
    connect_sleeper((struct end_options){.type = IBV_QPT_UC});
    connect_sleeper((struct end_options){.type = IBV_QPT_UD});
}

/* The initiator posts while the target is stopped, and finds this many tokens. */
static void expect_tokens(struct end *end, struct request request, int posts, uint64_t tokens)
{
    MEET();
    if (initiator()) {
        stop_peer();
        for (int i = 0; i < posts; i++)
            CHECK_OK(post(end, &request));
        CHECK_EQ(peer_tokens(), tokens);
        continue_peer();
    }
    MEET();
}

PAIR(burst_gives_one_event)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    for (int i = 0; i < 3; i++)
        prepare_to_sleep(end, false);
    expect_tokens(end, *REQUEST(SEND), 3, 1);
    if (target())
        take_event(end->recv_cq);
    for (int i = 0; i < 3; i++)
        EXPECT_WC(target() ? end->recv_cq : end->send_cq, 0, SUCCESS);
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

PAIR(no_signal_without_a_receive)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    expect_tokens(end, *REQUEST(SEND), 1, 0);
    CHECK(!is_readable(channel->fd, QUIET_MS));
    if (target()) {
        POST_RECV(end, 0, 0, 0);
        take_completion(end->recv_cq);
    }
}

PAIR(no_signal_for_what_gives_no_event)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    struct end *datagrams = connect_sleeper((struct end_options){.type = IBV_QPT_UD});
    prepare_to_sleep(datagrams, false);
    expect_tokens(datagrams, *REQUEST(SEND, .qkey = 0x1234), 1, 0);
    prepare_to_sleep(end, true);
    expect_tokens(end, *REQUEST(SEND), 1, 0);
    EXPECT_WC(target() ? end->recv_cq : end->send_cq, 0, SUCCESS);
    prepare_to_sleep(end, false);
    expect_tokens(end, *REQUEST(RDMA_WRITE), 1, 0);
}

PAIR(no_signal_for_a_solicited_message_whose_receive_may_be_taken)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    prepare_to_sleep(end, true);
    if (initiator()) {
        stop_peer();
        POST(end, SEND);
        POST(end, SEND, .flags = IBV_SEND_SOLICITED);
        CHECK_EQ(peer_tokens(), 0);
        continue_peer();
    }
    MEET();
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

PAIR(no_signal_behind_a_message_that_waits_for_a_receive)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    struct end *other = CONNECT(.type = IBV_QPT_UC, .send_cq = end->send_cq);
    CHECK_ALIVE(other);
    prepare_to_sleep(end, false);
    if (initiator()) {
        stop_peer();
        POST(other, SEND);
        POST(end, SEND);
        CHECK_EQ(peer_tokens(), 0);
        continue_peer();
    } else {
        take_completion(end->recv_cq);
    }
    MEET();
}

PAIR(signal_for_a_qp_that_is_then_destroyed_gives_an_event)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    prepare_to_sleep(end, false);
    expect_tokens(end, *REQUEST(SEND), 1, 1);
    DESTROY(end->qp);
    if (target())
        take_event(end->recv_cq);
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

PAIR(no_signal_for_a_first_fragment)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){.size = MIB});
    if (target()) {
        POST_RECV(end, 0, 0, MIB);
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    }
    expect_tokens(end, *REQUEST(SEND, .length = MIB), 1, 0);
    if (target()) {
        take_completion(end->recv_cq);
        expect_from_peer(end, 0, MIB, 0);
    }
    MEET();
}

PAIR(send_completes_while_the_signalled_program_does_something_else)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    for (int round = 0; round < 20; round++) {
        prepare_to_sleep(end, false);
        if (initiator()) {
            CHECK_OK(ibv_req_notify_cq(end->send_cq, 0));
            POST(end, SEND);
            take_completion(end->send_cq);
        }
        MEET();
        if (target())
            take_completion(end->recv_cq);
        CHECK(!is_readable(channel->fd, 0));
    }
}

static void die(void)
{
    leave_case();
    kill(getpid(), SIGKILL);
}

PAIR(sender_dies_before_it_signals)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    prepare_to_sleep(end, false);
    if (initiator()) {
        hold_call(SYS_write, die);
        POST(end, SEND);
        FAIL("the send wrote nothing");
    }
    take_completion(end->recv_cq);
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

enum {
    HELD = 1,
    TAKEN,
};

static _Atomic bool was_held;

static void await_the_event_being_taken(void)
{
    raise_flag(HELD);
    AWAIT(peer_flag() == TAKEN);
    was_held = true;
}

PAIR(late_signal_of_a_halted_sender_has_no_effect)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    prepare_to_sleep(end, false);
    if (initiator()) {
        hold_call(SYS_write, await_the_event_being_taken);
        POST(end, SEND);
        CHECK(was_held);
    } else {
        AWAIT(peer_flag() == HELD);
        EXPECT_WC(end->recv_cq, 0, SUCCESS);
        take_event(end->recv_cq);
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
        raise_flag(TAKEN);
    }
    MEET();
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

PAIR(destroying_a_signalled_cq_withdraws_the_signal)
{
    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    prepare_to_sleep(end, false);
    expect_tokens(end, *REQUEST(SEND), 1, 1);
    DESTROY(end->qp);
    DESTROY(end->recv_cq);
    CHECK(!is_readable(channel->fd, QUIET_MS));
}

/* Pauses on both sides, some longer than the backstop, make every way of waking take its turn. */
PAIR(every_event_has_a_completion_however_the_two_are_timed)
{
    uint64_t seed = test_seed() + (uint64_t)rank;

    make_channel();

    struct end *end = connect_sleeper((struct end_options){0});
    POST_RECV(end, 0, 0, 0);
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    MEET();
    for (int turn = 0; turn < 4000; turn++) {
        if (draw_below(&seed, 16) == 0)
            sleep_us(draw_below(&seed, 8) ? draw_below(&seed, 100) : 5000);
        if (turn % 2 == rank) {
            PERFORM(end, SEND);
            continue;
        }
        take_completion(end->recv_cq);
        CHECK(!is_readable(channel->fd, 0));
        POST_RECV(end, 0, 0, 0);
        CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    }
}

PAIR(descriptors_of_channels_take_a_small_share_of_the_limit)
{
    enum {
        LIMIT = 320,
        ENDS = 40,
    };
    struct ibv_comp_channel *channels[ENDS];
    struct end *ends[ENDS];
    struct rlimit limit;

    only_local_link();
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = LIMIT;
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
    for (size_t i = 0; i < ENDS; i++) {
        channels[i] = OWN(ibv_create_comp_channel(dev.context));
        warm_up(ends[i] = CONNECT(.channel = channels[i], .size = 16 * KIB));
    }

    const size_t before = proc_entries("/proc/self/fd", NULL);
    for (size_t turn = 0; turn < (size_t)4 * ENDS; turn++) {
        channel = channels[turn % ENDS];
        prepare_to_sleep(ends[turn % ENDS], false);
        if (initiator())
            PERFORM(ends[turn % ENDS], SEND);
        else
            take_completion(ends[turn % ENDS]->recv_cq);
    }
    AWAIT(proc_entries("/proc/self/fd", NULL) <= before + LIMIT / 16);
}
