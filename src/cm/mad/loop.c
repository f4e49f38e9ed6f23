#include "cm/mad/loop.h"

#include <errno.h>
#include <stdlib.h>

#include "base/sys.h"
#include "core/process/progress.h"

#define LOCK_WAIT_NS AR_MS

bool ar_cm_loop_try_lock(struct ar_cm_loop *loop)
{
    if (pthread_mutex_trylock(&loop->lock) == 0)
        return true;

    const struct timespec limit = ar_to_timespec(ar_clock_ns(CLOCK_REALTIME) + LOCK_WAIT_NS);
    return pthread_mutex_timedlock(&loop->lock, &limit) == 0;
}

static void run_handler(struct ar_watch *watch, uint32_t events)
{
    const struct ar_cm_fd *fd = ar_container_of(watch, struct ar_cm_fd, watch);

    if (!ar_cm_loop_try_lock(fd->loop))
        return;
    if (!fd->is_closed)
        fd->ready(fd->context, events);
    pthread_mutex_unlock(&fd->loop->lock);
}

static void release(struct ar_task *task)
{
    free(ar_container_of(task, struct ar_cm_fd, release));
}

struct ar_cm_fd *ar_cm_fd_open(struct ar_cm_loop *loop, int number, uint32_t epoll_events,
                               ar_cm_fd_handler *ready, void *context)
{
    struct ar_cm_fd *fd = number < 0 ? NULL : malloc(sizeof(*fd));

    if (!fd) {
        ar_sys_close(number);
        return NULL;
    }
    *fd = (struct ar_cm_fd){.watch = {number, run_handler},
                            .release.run = release,
                            .loop = loop,
                            .ready = ready,
                            .context = context};
    const int error = ar_cm_fd_watch(fd, epoll_events);
    if (!error)
        return fd;
    ar_cm_fd_close(fd);
    errno = error;
    return NULL;
}

int ar_cm_fd_watch(struct ar_cm_fd *fd, uint32_t epoll_events)
{
    if (epoll_events)
        return ar_progress_watch(&fd->watch, epoll_events);
    ar_progress_unwatch(&fd->watch);
    return 0;
}

void ar_cm_fd_close(struct ar_cm_fd *fd)
{
    ar_progress_unwatch(&fd->watch);
    ar_sys_close(fd->watch.fd);
    fd->is_closed = true;
    ar_task_schedule(&fd->release, 0);
}

static void run_timer(struct ar_task *task)
{
    const struct ar_cm_timer *timer = ar_container_of(task, struct ar_cm_timer, task);

    if (!ar_cm_loop_try_lock(timer->loop)) {
        ar_task_schedule(task, ar_now_ns() + AR_CM_RETRY_LOCK_NS);
        return;
    }
    timer->expired(timer->context);
    pthread_mutex_unlock(&timer->loop->lock);
}

void ar_cm_timer_start(struct ar_cm_timer *timer, uint64_t deadline_ns)
{
    if (!timer->task.run) /* the progress thread reads it without the lock */
        timer->task.run = run_timer;
    ar_task_schedule(&timer->task, deadline_ns);
}
