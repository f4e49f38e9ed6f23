/* An event for a channel that the program has closed, before the progress thread has noticed. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "cm/id/event_channel.h"

#include <cmocka.h>

static struct ar_cm_fd write_end;
static volatile sig_atomic_t signals;

/* In place of mad/loop.c: nothing watches the pipe, so the channel outlasts its closing. */
struct ar_cm_fd *ar_cm_fd_open(struct ar_cm_loop *loop, int number, uint32_t epoll_events,
                               ar_cm_fd_handler *ready, void *context)
{
    (void)epoll_events;
    write_end =
        (struct ar_cm_fd){.watch.fd = number, .loop = loop, .ready = ready, .context = context};
    return &write_end;
}

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static void mask_sigpipe(int how)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    assert_int_equal(sigprocmask(how, &set, NULL), 0);
}

static int reset_signals(void **state)
{
    (void)state;
    signal(SIGPIPE, count_signal);
    mask_sigpipe(SIG_UNBLOCK);
    signals = 0;
    return 0;
}

static void push_to_a_closed_channel(void)
{
    static struct ar_cm_agent agent;
    static struct ar_cma cma = {.agent = &agent, .channels = AR_LIST_INIT(cma.channels)};
    struct ar_cm_id id = {0};
    struct ar_cm_event event = {.id = &id};
    int fd;
    struct ar_cm_event_channel *channel = ar_cm_event_channel_create(&cma, 0, NULL, &fd);

    assert_non_null(channel);
    close(fd);
    ar_cm_event_channel_push(channel, &event);
    assert_ptr_equal(ar_cm_event_channel_pop(channel), &event);
    close(write_end.watch.fd);
}

static void no_signal_is_raised(void **state)
{
    (void)state;
    push_to_a_closed_channel();
    assert_int_equal(signals, 0);
    raise(SIGPIPE);
    assert_int_equal(signals, 1);
}

static void none_is_left_pending(void **state)
{
    (void)state;
    mask_sigpipe(SIG_BLOCK);
    push_to_a_closed_channel();
    mask_sigpipe(SIG_UNBLOCK);
    assert_int_equal(signals, 0);
}

static void the_programs_own_stays_pending(void **state)
{
    (void)state;
    mask_sigpipe(SIG_BLOCK);
    raise(SIGPIPE);
    push_to_a_closed_channel();
    assert_int_equal(signals, 0);
    mask_sigpipe(SIG_UNBLOCK);
    assert_int_equal(signals, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(no_signal_is_raised, reset_signals),
        cmocka_unit_test_setup(none_is_left_pending, reset_signals),
        cmocka_unit_test_setup(the_programs_own_stays_pending, reset_signals),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
