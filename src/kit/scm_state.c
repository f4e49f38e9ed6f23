#include "kit/scm_state.h"

#include <sys/timerfd.h>

#define AT_ONCE_NS 1

int ar_scm_epoll_ctl(const struct anyrdma_scm *scm, int operation, int fd, uint32_t events,
                     void *owner)
{
    struct epoll_event event = {.events = events, .data.ptr = owner};

    if (epoll_ctl(scm->epoll_fd, operation, fd, &event))
        return ar_fail_system(errno, "cannot watch a descriptor");
    return 0;
}

uint64_t ar_scm_next_deadline_ns(const struct anyrdma_scm *scm)
{
    uint64_t next = ar_min(scm->resume_ns, scm->wake_ns);

    for (size_t state = 0; state < AR_CONNECTION_ESTABLISHED; state++) {
        if (scm->counts[state])
            next = ar_min(next, ar_scm_oldest(scm, state)->deadline_ns);
    }
    return next;
}

/* The timer is never read: setting it anew is what makes it unreadable again. */
void ar_scm_set_timer(struct anyrdma_scm *scm, uint64_t time_ns)
{
    const struct itimerspec setting = {.it_value =
                                           ar_to_timespec(time_ns == AR_NEVER ? 0 : time_ns)};

    if (time_ns != scm->timer_ns)
        timerfd_settime(scm->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
    scm->timer_ns = time_ns;
}

void ar_scm_update_timer(struct anyrdma_scm *scm)
{
    ar_scm_set_timer(scm,
                     ar_list_empty(&scm->eventful) ? ar_scm_next_deadline_ns(scm) : AT_ONCE_NS);
}

void ar_scm_wake_by(struct anyrdma_scm *scm, uint64_t time_ns)
{
    scm->wake_ns = ar_min(scm->wake_ns, time_ns);
    ar_scm_update_timer(scm);
}

void ar_scm_add_event(struct anyrdma_connection *connection, enum anyrdma_scm_event event)
{
    if (!connection->events)
        ar_list_append(&connection->scm->eventful, &connection->event_node);
    connection->events |= 1U << event;
}

void ar_scm_drop_events(struct anyrdma_connection *connection, uint32_t events)
{
    connection->events &= ~events;
    if (!connection->events)
        ar_list_remove(&connection->event_node);
}
