#include "probe/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "base/sys.h"
#include "core/directory.h"
#include "core/progress.h"
#include "link/local/socket.h"
#include "probe/probe.h"

/* A caller that says nothing keeps the others waiting for this long. */
#define PATIENCE_NS (500 * AR_MS)

static void accept_caller(struct ar_watch *watch, uint32_t events);
static void take_request(struct ar_watch *watch, uint32_t events);
static void next_caller(struct ar_task *task);

/* One caller at a time. All of this runs on the progress thread. */
static struct ar_watch listener = {.fd = -1, .ready = accept_caller};
static struct ar_watch caller = {.fd = -1, .ready = take_request};
static struct ar_task hang_up = {.run = next_caller};

static void next_caller(struct ar_task *task)
{
    (void)task;
    if (caller.fd >= 0)
        ar_progress_unwatch(&caller);
    ar_sys_close(caller.fd);
    caller.fd = -1;
    ar_progress_watch(&listener, EPOLLIN);
}

static void reply(const char *text, int fd)
{
    ar_socket_send(caller.fd, text, strlen(text), (const int[]){fd, -1});
}

static void inject(const char *text)
{
    struct ar_fault_list *list = malloc(sizeof(*list));

    if (!list)
        reply("it is out of memory", -1);
    else if (ar_fault_list_parse(text, list) && ar_probe_inject(list))
        reply(AR_CONTROL_OK, -1);
    else
        reply(list->problem, -1);
    free(list);
}

static void take_request(struct ar_watch *watch, uint32_t events)
{
    char request[sizeof(AR_CONTROL_INJECT) + AR_MAX_FAULT_TEXT] = "";

    (void)events;
    if (ar_sys_read(watch->fd, request, sizeof(request) - 1) < 0 && errno == EAGAIN)
        return;
    if (strcmp(request, AR_CONTROL_STAT) == 0) {
        const int fd = ar_snapshot_take();

        reply(fd < 0 ? strerror(errno) : AR_CONTROL_OK, fd);
        ar_sys_close(fd);
    } else if (strncmp(request, AR_CONTROL_INJECT, strlen(AR_CONTROL_INJECT)) == 0) {
        inject(request + strlen(AR_CONTROL_INJECT));
    } else {
        reply("its release of anyrdma does not know this request", -1);
    }
    ar_task_schedule(&hang_up, 0);
}

static void accept_caller(struct ar_watch *watch, uint32_t events)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    (void)events;
    if (caller.fd >= 0)
        return;
    const int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0 && (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) ||
                    credentials.uid != geteuid())) {
        ar_sys_close(fd);
        return;
    }
    /* Without a descriptor to spare, this is a pause. */
    ar_progress_unwatch(watch);
    ar_task_schedule(&hang_up, ar_now_ns() + PATIENCE_NS);
    caller.fd = ar_keep_fd(fd);
    if (caller.fd >= 0)
        ar_progress_watch(&caller, EPOLLIN);
}

void ar_control_start(void)
{
    char name[64];

    snprintf(name, sizeof(name), AR_CONTROL_PREFIX "%d/%u", getpid(), ar_published.block);
    listener.fd = ar_keep_fd(ar_socket_bind(name));
    if (listener.fd < 0 || listen(listener.fd, SOMAXCONN) || ar_progress_watch(&listener, EPOLLIN))
        ar_log(AR_LOG_INFO, "'anyrdma stat' and 'anyrdma inject' cannot reach this process: %m");
}

void ar_control_forget(void)
{
    ar_sys_close(listener.fd);
    ar_sys_close(caller.fd);
    listener.fd = caller.fd = -1;
}
