#include "link/local/groups.h"

#include <stdlib.h>

#include "base/maps.h"
#include "base/sys.h"
#include "core/host/fabric_groups.h"
#include "link/local/state.h"

#define PREFIX "group/"

struct member {
    struct ar_list node;
    char group[2 * sizeof(union ibv_gid) + 1]; /* in hexadecimal */
    uint32_t qpn;
    int fd; /* the socket that holds the name; -1 in the cache, and in a fabric */
};

static struct member member_of(const union ibv_gid *group, uint32_t qpn)
{
    struct member member = {.qpn = qpn, .fd = -1};

    for (size_t i = 0; i < 2 * sizeof(group->raw); i++)
        member.group[i] = "0123456789abcdef"[group->raw[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    return member;
}

static void drop_member(struct member *member)
{
    ar_list_remove(&member->node);
    ar_owned_fds_lock(); /* or a child of fork could keep the name */
    ar_sys_close(member->fd);
    ar_owned_fds_unlock();
    free(member);
}

/* Returns 0 or an errno value. */
static int announce(const struct ar_host *host, struct member *member)
{
    if (host->fabric)
        return ar_fabric_group_join(host->fabric, member->group, member->qpn);
    member->fd = ar_host_claim_name(host, PREFIX "%s/%u", member->group, member->qpn);
    return member->fd < 0 ? errno : 0;
}

int ar_group_join(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_local_link *link = ar_local_link_of(qp->device);
    struct member *member = malloc(sizeof(*member));

    if (!member)
        return ENOMEM;
    *member = member_of(group, qp->number);
    pthread_mutex_lock(&link->groups_lock);
    const int error = announce(qp->device->config.host, member);
    if (error)
        free(member);
    else
        ar_list_append(&link->memberships, &member->node);
    pthread_mutex_unlock(&link->groups_lock);
    return error ? ar_refuse(error, "ibv_attach_mcast: %s", strerror(error)) : 0;
}

void ar_group_leave(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_local_link *link = ar_local_link_of(qp->device);
    const struct member leaver = member_of(group, qp->number);

    if (qp->device->config.host->fabric)
        ar_fabric_group_leave(qp->device->config.host->fabric, leaver.group, leaver.qpn);
    pthread_mutex_lock(&link->groups_lock);
    ar_list_for_each(struct member, member, &link->memberships, node)
        if (member->qpn == leaver.qpn && strcmp(member->group, leaver.group) == 0)
            drop_member(member);
    pthread_mutex_unlock(&link->groups_lock);
}

static bool cache_member(const char *group, uint32_t qpn, void *argument)
{
    struct ar_local_link *link = argument;
    struct member *member = malloc(sizeof(*member));

    if (!member)
        return false;
    *member = (struct member){.qpn = qpn, .fd = -1};
    memcpy(member->group, group, strnlen(group, sizeof(member->group) - 1));
    ar_list_append(&link->member_cache, &member->node);
    return true;
}

static bool cache_socket(char *line, void *argument)
{
    const struct ar_local_link *link = argument;
    const size_t group_bytes = sizeof(((struct member *)NULL)->group);
    const char *host = link->device->config.host->socket_prefix;
    const char *name = strchr(line, '@');

    if (!name || strncmp(++name, host, strlen(host)) != 0 ||
        strncmp(name += strlen(host), PREFIX, strlen(PREFIX)) != 0 ||
        strlen(name += strlen(PREFIX)) <= group_bytes)
        return true;
    return cache_member(name, (uint32_t)strtoul(name + group_bytes, NULL, 10) & AR_MULTICAST_QPN,
                        argument);
}

/* Under the lock. */
static void refresh_cache(struct ar_local_link *link)
{
    const struct ar_fabric *fabric = link->device->config.host->fabric;
    const uint64_t now_ns = ar_now_ns();
    const uint32_t changes = fabric ? fabric->state->group_changes : 0;

    if (fabric ? changes == link->cached_changes : now_ns < link->cache_expires_ns)
        return;
    ar_list_for_each(struct member, member, &link->member_cache, node)
        drop_member(member);
    link->cache_expires_ns = now_ns + AR_GROUP_SETTLE_NS;
    link->cached_changes = changes;
    if (fabric ? ar_fabric_groups_walk(fabric, cache_member, link)
               : ar_lines_walk("/proc/thread-self/net/unix", cache_socket, link))
        return;
    link->cached_changes--;
    ar_explain("a multicast reaches nobody: cannot read %s: %m",
               fabric ? link->device->config.host->fabric_folder : "/proc/net/unix");
}

static bool is_in_reach(const struct ar_device *device, uint32_t qpn)
{
    const struct ar_fabric_state *fabric = ar_device_fabric(device);

    return !fabric || !ar_fabric_obstacle(fabric, ar_device_fabric_lid(device),
                                          fabric->block_lids[ar_number_block(qpn)]);
}

uint32_t ar_group_next_member(const struct ar_device *device, const union ibv_gid *group,
                              uint32_t after)
{
    struct ar_local_link *link = ar_local_link_of(device);
    const struct member wanted = member_of(group, 0);
    uint32_t next = 0;

    pthread_mutex_lock(&link->groups_lock);
    if (!after)
        refresh_cache(link);
    ar_list_for_each(struct member, member, &link->member_cache, node)
        if (member->qpn > after && (!next || member->qpn < next) &&
            strcmp(member->group, wanted.group) == 0 && is_in_reach(device, member->qpn))
            next = member->qpn;
    pthread_mutex_unlock(&link->groups_lock);
    return next;
}
