#include "cm/mad/icmp_probe.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/epoll.h>

#include "base/sys.h"
#include "cm/protocol/address.h"
#include "core/host/netif.h"

/* ARP gives up after three seconds. */
#define PROBE_TIMEOUT_NS (4 * AR_SECOND)

static void end_probe(void *context)
{
    struct ar_cm_icmp_probe *probe = context;

    ar_cm_fd_close(probe->socket);
    probe->socket = NULL;
}

static void read_error(void *context, uint32_t events)
{
    struct ar_cm_icmp_probe *probe = context;
    int error = 0;
    socklen_t size = sizeof(error);

    (void)events;
    syscall(SYS_getsockopt, probe->socket->watch.fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == ECONNREFUSED || error == EHOSTUNREACH || error == ENETUNREACH || error == EACCES)
        probe->icmp->host_failed(probe->icmp->context, &probe->host, error);
    ar_cm_fd_watch(probe->socket, 0);
    ar_cm_timer_start(&probe->end, 0);
}

/* Behind a proxy the source address is not ours, so the bind fails and there is no probe. */
static bool send_empty(int fd, struct ar_cm_address from, struct ar_cm_address to)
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

void ar_cm_icmp_probe(struct ar_cm_icmp *icmp, const struct ar_address *address)
{
    const sa_family_t family = ar_gid_is_ipv4(&address->dgid) ? AF_INET : AF_INET6;
    const struct ar_cm_address from = {family, .scope = address->ifindex, .gid = address->sgid};
    const struct ar_cm_address to = {family, .port = AR_ROCE_PORT, .scope = address->ifindex,
                                     .gid = address->dgid};
    struct ar_cm_icmp_probe *probe = NULL;

    for (size_t i = 0; i < ar_countof(icmp->probes); i++) {
        if (!icmp->probes[i].socket)
            probe = &icmp->probes[i];
        else if (ar_gid_equal(&icmp->probes[i].host, &address->dgid))
            return;
    }
    if (!probe)
        return;

    const int fd =
        ar_own_fd((int)syscall(SYS_socket, family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    *probe = (struct ar_cm_icmp_probe){icmp, .host = address->dgid,
                                       .end = {.loop = icmp->loop, end_probe, probe}};
    ar_netifs_pin(fd, address);
    if (fd < 0 || !send_empty(fd, from, to))
        ar_sys_close(fd);
    else if ((probe->socket = ar_cm_fd_open(icmp->loop, fd, EPOLLERR, read_error, probe)))
        ar_cm_timer_start(&probe->end, ar_now_ns() + PROBE_TIMEOUT_NS);
}
