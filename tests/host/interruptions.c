/* The host program cancels threads and takes signals. */
#include <sys/time.h>

#include "fresh.h"

static void *wait_for_completion(void *channel)
{
    struct ibv_cq *cq;
    void *context;

    return ibv_get_cq_event(channel, &cq, &context) ? (void *)(intptr_t)errno : NULL;
}

static void *wait_for_event(void *context)
{
    struct ibv_async_event event;

    return ibv_get_async_event(context, &event) ? (void *)(intptr_t)errno : NULL;
}

static void cancel_blocked(void *(*wait)(void *), void *argument)
{
    pthread_t thread;
    void *result = NULL;

    CHECK_OK(pthread_create(&thread, NULL, wait, argument));
    sleep_us(20000);
    CHECK_OK(pthread_cancel(thread));
    CHECK_OK(pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED);
}

PAIR(cancel_a_blocked_thread)
{
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));
    struct end *end = CONNECT(.channel = channel);

    cancel_blocked(wait_for_completion, channel);
    cancel_blocked(wait_for_event, dev.context);
    CHECK_OK(ibv_req_notify_cq(end->recv_cq, 0));
    CHECK_ALIVE(end);
    CHECK(!wait_for_completion(channel));
    ibv_ack_cq_events(end->recv_cq, 1);
}

static void *use_verbs_while_cancelled(void *finished)
{
    CHECK_OK(pthread_cancel(pthread_self()));
    move_data_alone();
    DESTROY(OWN(ibv_create_comp_channel(dev.context)));
    *(bool *)finished = true;
    pthread_testcancel();
    return NULL;
}

SOLO(other_verbs_are_no_cancellation_points)
{
    bool finished = false;
    void *result = NULL;
    pthread_t thread;

    CHECK_OK(pthread_create(&thread, NULL, use_verbs_while_cancelled, &finished));
    CHECK_OK(pthread_join(thread, &result));
    CHECK(finished && result == PTHREAD_CANCELED);
    move_data_alone();
}

static void take_signal(int number)
{
    (void)number;
}

/* Without SA_RESTART, so that every system call which can be interrupted is. */
static void set_timer(long microseconds)
{
    const struct itimerval timer = {{.tv_usec = microseconds}, {.tv_usec = microseconds}};

    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = take_signal}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &timer, NULL));
}

SOLO(signal_interrupts_a_wait)
{
    struct ibv_comp_channel *channel = OWN(ibv_create_comp_channel(dev.context));

    set_timer(5000);
    CHECK_EQ(wait_for_completion(channel), EINTR);
    CHECK_EQ(wait_for_event(dev.context), EINTR);
    set_timer(0);
}

PAIR(signals_stay_the_programs)
{
    struct sigaction action;
    sigset_t wanted;
    sigset_t mask;

    move_data();
    CHECK(sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGTERM);
    CHECK_OK(pthread_sigmask(SIG_BLOCK, &wanted, &mask));
    CHECK(sigisemptyset(&mask));
    /* If a thread of the device took this, the process would end. */
    CHECK_OK(kill(getpid(), SIGTERM));
    sleep_us(10000);
    CHECK_EQ(sigwaitinfo(&wanted, NULL), SIGTERM);
}
