#include "proxy/adapter/hosts.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "core/host/netif.h"
#include "core/host/socket_name.h"

#define IDLE_NS AR_SECOND /* after which a connected host may have to make room */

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
    ar_peer_host_hang_up(host);
    ar_list_remove(&host->node);
    ar_cm_table_remove(&host->by_route);
    hosts->count--;
    free(host);
}

/* Until when it keeps its place. Callers cannot keep out a host that our own clients want. */
static uint64_t needed_until_ns(const struct ar_peer_host *host, bool against_caller)
{
    if (!host->outbound && !host->inbound)
        return 0;
    return ar_max(host->sent_ns, against_caller ? host->heard_ns : 0) +
           (host->is_connected || host->inbound ? IDLE_NS : 0);
}

static bool make_room(struct ar_peer_hosts *hosts, bool for_caller, uint64_t now_ns)
{
    struct ar_peer_host *least_needed = NULL;
    uint64_t earliest_ns = now_ns + 1;

    if (hosts->count < hosts->limit)
        return true;
    ar_list_for_each(struct ar_peer_host, host, &hosts->all, node) {
        if (needed_until_ns(host, for_caller) < earliest_ns) {
            earliest_ns = needed_until_ns(host, for_caller);
            least_needed = host;
        }
    }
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
                                bool for_caller, uint64_t now_ns)
{
    struct ar_peer_host *host =
        make_room(hosts, for_caller, now_ns) ? calloc(1, sizeof(*host)) : NULL;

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
    struct ar_peer_host *host =
        ar_peer_hosts_find(hosts, address) ?: add(hosts, address, false, now_ns);
    struct ar_batch_pieces batch;

    if (!host) {
        hosts->meeting.totals[AR_HOST_UNSENT_PACKETS] += count;
        return;
    }
    for (size_t done = 0; done < count; done += batch.packets) {
        ar_batch_gather(&batch, address, frames + done, count - done);
        ar_peer_host_send(host, &batch, now_ns);
    }
}

/* The address of a packet to the caller. False if it has called none that clients can have. */
static bool find_way_back(const struct ar_peer_hosts *hosts,
                          const struct anyrdma_connection *request, struct ar_address *address)
{
    struct anyrdma_connection_info info;
    struct ar_netifs netifs;

    anyrdma_connection_get_info(request, &info, sizeof(info));

    const union ar_socket_name *near = (const void *)&info.local_address;
    const union ar_socket_name *far = (const void *)&info.peer_address;
    const uint32_t scope =
        near->any.sa_family == AF_INET6 ? near->v6.sin6_scope_id ?: far->v6.sin6_scope_id : 0;
    *address =
        (struct ar_address){.sgid = ar_socket_name_gid(near), .dgid = ar_socket_name_gid(far)};
    ar_netifs_read(hosts->interface, &netifs);
    for (const struct ar_gid *entry = netifs.gids; entry < netifs.gids + netifs.count; entry++) {
        if (ar_gid_equal(&entry->gid, &address->sgid) &&
            (!ar_gid_is_link_local(&entry->gid) || !scope || scope == entry->ifindex)) {
            address->ifindex = scope ?: entry->ifindex;
            return true;
        }
    }
    return false;
}

void ar_peer_hosts_answer(struct ar_peer_hosts *hosts, struct anyrdma_connection *request,
                          uint64_t now_ns)
{
    size_t length;
    const void *hello = anyrdma_channel_request_data(request, &length);
    struct ar_address address;

    if (!hello || length < sizeof(ar_batch_hello) ||
        memcmp(hello, ar_batch_hello, sizeof(ar_batch_hello)) != 0) {
        ar_meeting_refuse(request, AR_REFUSED_VERSION);
        return;
    }
    if (!find_way_back(hosts, request, &address)) {
        ar_meeting_refuse(request, AR_REFUSED_ADDRESS);
        return;
    }

    struct ar_peer_host *host =
        ar_peer_hosts_find(hosts, &address) ?: add(hosts, &address, true, now_ns);
    if (host)
        ar_peer_host_accept(host, request, now_ns);
    else
        ar_meeting_refuse(request, AR_REFUSED_HOSTS);
}

void ar_peer_hosts_clear(struct ar_peer_hosts *hosts)
{
    ar_list_for_each(struct ar_peer_host, host, &hosts->all, node)
        forget(hosts, host);
    free((void *)hosts->by_route.grown);
}
