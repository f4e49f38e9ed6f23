#include "proxy/adapter/hosts.h"

#include <stdlib.h>

#include "base/log.h"
#include "proxy/adapter/inbound.h"
#include "proxy/adapter/outbound.h"

#define IDLE_NS AR_SECOND       /* after which a host may have to make room */
#define NETIFS_NS (100 * AR_MS) /* for which the addresses are not read again */

/* Other addresses mean the same on every interface. */
static uint32_t scope_of(const struct ar_address *address)
{
    return ar_gid_is_link_local(&address->sgid) || ar_gid_is_link_local(&address->dgid)
               ? address->ifindex
               : 0;
}

static uint64_t key_of(const struct ar_peer_hosts *hosts, const union ibv_gid *far)
{
    return ar_cm_key(hosts->hash_seed, far, 0);
}

struct ar_peer_host *ar_peer_hosts_find(struct ar_peer_hosts *hosts,
                                        const struct ar_address *address)
{
    ar_cm_table_for_each(struct ar_peer_host, host, &hosts->by_route, key_of(hosts, &address->dgid),
                         by_route)
        if (ar_gid_equal(&host->route.sgid, &address->dgid) &&
            ar_gid_equal(&host->route.dgid, &address->sgid) &&
            scope_of(&host->route) == scope_of(address))
            return host;
    return NULL;
}

static void forget(struct ar_peer_hosts *hosts, struct ar_peer_host *host)
{
    ar_inbound_close(host);
    ar_outbound_close(host);
    ar_list_remove(&host->node);
    ar_cm_table_remove(&host->by_route);
    hosts->count--;
    free(host);
}

static bool make_room(struct ar_peer_hosts *hosts, uint64_t now_ns)
{
    struct ar_peer_host *least_needed = NULL;

    if (hosts->count < hosts->limit)
        return true;
    ar_list_for_each(struct ar_peer_host, host, &hosts->all, node)
        if (now_ns >= host->used_ns + IDLE_NS &&
            (!least_needed || host->used_ns < least_needed->used_ns))
            least_needed = host;
    if (least_needed)
        forget(hosts, least_needed);
    else if (!hosts->has_told_of_limit)
        ar_log(AR_LOG_WARNING,
               "it is busy with %u hosts, and loses the packets of more; "
               "raise max-hosts",
               hosts->count);
    hosts->has_told_of_limit |= !least_needed;
    return least_needed;
}

static struct ar_peer_host *add(struct ar_peer_hosts *hosts, const struct ar_address *address,
                                uint64_t now_ns)
{
    struct ar_peer_host *host = make_room(hosts, now_ns) ? calloc(1, sizeof(*host)) : NULL;

    if (!host)
        return NULL;
    host->meeting = &hosts->meeting;
    host->route = (struct ar_address){.sgid = address->dgid,
                                      .dgid = address->sgid,
                                      .ifindex = address->ifindex,
                                      .is_global = true};
    ar_batch_queue_init(&host->queue);
    ar_list_append(&hosts->all, &host->node);
    ar_cm_table_add(&hosts->by_route, &host->by_route, key_of(hosts, &address->dgid));
    hosts->count++;
    return host;
}

void ar_peer_hosts_send(struct ar_peer_hosts *hosts, const struct ar_address *address,
                        const struct ar_frame *frames, size_t count, uint64_t now_ns)
{
    struct ar_peer_host *host = ar_peer_hosts_find(hosts, address) ?: add(hosts, address, now_ns);
    struct ar_batch_pieces batch;

    if (!host) {
        hosts->meeting.totals[AR_HOST_UNSENT_PACKETS] += count;
        return;
    }
    for (size_t done = 0; done < count; done += batch.packets) {
        ar_batch_gather(&batch, address, frames + done, count - done);
        ar_outbound_send(host, &batch, now_ns);
    }
}

/* `scope` is that of a socket's address, or 0. NULL if clients cannot have the address. */
static const struct ar_gid *find_own(const struct ar_netifs *netifs, const union ibv_gid *gid,
                                     uint32_t scope)
{
    for (const struct ar_gid *entry = netifs->gids; entry < netifs->gids + netifs->count; entry++)
        if (ar_gid_equal(&entry->gid, gid) &&
            (!ar_gid_is_link_local(gid) || !scope || scope == entry->ifindex))
            return entry;
    return NULL;
}

/* The address of a packet to the caller. False unless another host has called one of ours. */
static bool find_way_back(struct ar_peer_hosts *hosts, const struct anyrdma_connection *request,
                          uint64_t now_ns, struct ar_address *address)
{
    struct anyrdma_connection_info info;

    anyrdma_connection_get_info(request, &info, sizeof(info));
    if (now_ns >= hosts->next_netifs_ns) {
        ar_netifs_read(hosts->interface, &hosts->netifs);
        hosts->next_netifs_ns = now_ns + NETIFS_NS;
    }

    const union ar_socket_name *near = (const void *)&info.local_address;
    const union ar_socket_name *far = (const void *)&info.peer_address;
    const uint32_t scope =
        near->any.sa_family == AF_INET6 ? near->v6.sin6_scope_id ?: far->v6.sin6_scope_id : 0;
    *address =
        (struct ar_address){.sgid = ar_socket_name_gid(near), .dgid = ar_socket_name_gid(far)};

    const struct ar_gid *own = find_own(&hosts->netifs, &address->sgid, scope);
    if (!own || find_own(&hosts->netifs, &address->dgid, scope) ||
        ar_gid_is_ipv4_loopback(&address->dgid))
        return false;
    address->ifindex = scope ?: own->ifindex;
    return true;
}

void ar_peer_hosts_answer(struct ar_peer_hosts *hosts, struct anyrdma_connection *request,
                          uint64_t now_ns)
{
    size_t length;
    const void *hello = anyrdma_channel_request_data(request, &length);
    struct ar_address address;

    if (!hello || length < sizeof(ar_batch_hello) ||
        memcmp(hello, ar_batch_hello, sizeof(ar_batch_hello)) != 0) {
        ar_inbound_refuse(request, AR_REFUSED_VERSION);
        return;
    }
    if (!find_way_back(hosts, request, now_ns, &address)) {
        ar_inbound_refuse(request, AR_REFUSED_ADDRESS);
        return;
    }

    struct ar_peer_host *host = ar_peer_hosts_find(hosts, &address) ?: add(hosts, &address, now_ns);
    if (host)
        ar_inbound_accept(host, request, now_ns);
    else
        ar_inbound_refuse(request, AR_REFUSED_HOSTS);
}

void ar_peer_hosts_clear(struct ar_peer_hosts *hosts)
{
    ar_list_for_each(struct ar_peer_host, host, &hosts->all, node)
        forget(hosts, host);
    free((void *)hosts->by_route.grown);
}
