#include "cm/knock.h"

#include <netinet/in.h>
#include <sys/epoll.h>

#include "base/sys.h"
#include "cm/lock.h"
#include "cm/route.h"
#include "core/progress.h"

enum {
    MAX_KNOCKS = 16
};

/* ARP gives up after three seconds. */
#define PATIENCE_NS (4 * AR_SECOND)

static struct knock {
    bool in_use;
    struct ar_address address;
    struct ar_watch watch;
    struct ar_task end;
} knocks[MAX_KNOCKS];

static void end_knock(struct ar_task *task)
{
    struct knock *knock = ar_container_of(task, struct knock, end);

    ar_cm_lock();
    ar_progress_unwatch(&knock->watch);
    ar_sys_close(knock->watch.fd);
    knock->in_use = false;
    ar_cm_unlock();
}

static void hear_error(struct ar_watch *watch, uint32_t events)
{
    struct knock *knock = ar_container_of(watch, struct knock, watch);
    int error = 0;
    socklen_t size = sizeof(error);

    (void)events;
    ar_cm_lock();
    syscall(SYS_getsockopt, watch->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == ECONNREFUSED || error == EHOSTUNREACH || error == ENETUNREACH || error == EACCES)
        ar_cm_host_failed(&knock->address, error);
    ar_progress_unwatch(watch);
    ar_task_schedule(&knock->end, 0);
    ar_cm_unlock();
}

/* Binding fails if the source is only lent to this process: its own network then says nothing. */
static bool send_nothing(int fd, struct ar_cm_address from, struct ar_cm_address to)
{
    const bool ipv4 = to.family == AF_INET;
    struct sockaddr_in6 name;
    const int on = 1;

    return syscall(SYS_setsockopt, fd, ipv4 ? SOL_IP : SOL_IPV6, ipv4 ? IP_RECVERR : IPV6_RECVERR,
                   &on, sizeof(on)) == 0 &&
           syscall(SYS_bind, fd, &name, ar_cm_address_write(&from, &name, sizeof(name))) == 0 &&
           ar_sys_connect(fd, &name, ar_cm_address_write(&to, &name, sizeof(name))) == 0 &&
           ar_sys_write(fd, "", 0) == 0;
}

void ar_cm_knock(const struct ar_address *address)
{
    const sa_family_t family = ar_gid_is_ipv4(&address->dgid) ? AF_INET : AF_INET6;
    const struct ar_cm_address from = {family, .scope = address->ifindex, .gid = address->sgid};
    const struct ar_cm_address to = {family, .port = AR_CM_ROCE_PORT, .scope = address->ifindex,
                                     .gid = address->dgid};
    struct knock *knock = NULL;

    for (struct knock *other = knocks; other < knocks + MAX_KNOCKS; other++) {
        if (!other->in_use)
            knock = other;
        else if (ar_gid_equal(&other->address.dgid, &address->dgid))
            return;
    }
    if (!knock)
        return;

    const int fd =
        ar_keep_fd((int)syscall(SYS_socket, family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    *knock = (struct knock){.address = *address, .watch = {fd, hear_error}, .end.run = end_knock};
    knock->in_use =
        fd >= 0 && send_nothing(fd, from, to) && ar_progress_watch(&knock->watch, EPOLLERR) == 0;
    if (knock->in_use)
        ar_task_schedule(&knock->end, ar_now_ns() + PATIENCE_NS);
    else
        ar_sys_close(fd);
}

void ar_cm_knocks_forget(void)
{
    for (struct knock *knock = knocks; knock < knocks + MAX_KNOCKS; knock++) {
        if (knock->in_use)
            ar_sys_close(knock->watch.fd);
        knock->in_use = false;
    }
}
