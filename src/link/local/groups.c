#include "link/local/groups.h"

#include <stdlib.h>

#include "base/maps.h"
#include "base/sys.h"
#include "link/local/state.h"

#define PREFIX "group/"

struct member {
    struct ar_list node;
    char group[2 * sizeof(union ibv_gid) + 1]; /* in hexadecimal */
    uint32_t qpn;
    int fd; /* the socket that holds the name, or -1 in the cache */
};

static struct member member_of(const union ibv_gid *group, uint32_t qpn)
{
    struct member member = {.qpn = qpn};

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

int ar_group_join(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_local_link *link = ar_local_link_of(qp->device);
    struct member *member = malloc(sizeof(*member));

    if (!member)
        return ENOMEM;
    *member = member_of(group, qp->number);
    pthread_mutex_lock(&link->groups_lock);
    member->fd =
        ar_host_claim_name(qp->device->config.host, PREFIX "%s/%u", member->group, qp->number);
    const int error = member->fd < 0 ? ar_refuse(errno, "ibv_attach_mcast: %m") : 0;
    if (error)
        free(member);
    else
        ar_list_append(&link->memberships, &member->node);
    pthread_mutex_unlock(&link->groups_lock);
    return error;
}

void ar_group_leave(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_local_link *link = ar_local_link_of(qp->device);
    const struct member leaver = member_of(group, qp->number);

    pthread_mutex_lock(&link->groups_lock);
    ar_list_for_each(struct member, member, &link->memberships, node)
        if (member->qpn == leaver.qpn && strcmp(member->group, leaver.group) == 0)
            drop_member(member);
    pthread_mutex_unlock(&link->groups_lock);
}

static bool cache_member(char *line, void *argument)
{
    struct ar_local_link *link = argument;
    const char *host = link->device->config.host->socket_prefix;
    const char *name = strchr(line, '@');
    struct member *member;

    if (!name || strncmp(++name, host, strlen(host)) != 0 ||
        strncmp(name += strlen(host), PREFIX, strlen(PREFIX)) != 0 ||
        strlen(name += strlen(PREFIX)) <= sizeof(member->group))
        return true;
    if (!(member = calloc(1, sizeof(*member))))
        return false;
    memcpy(member->group, name, sizeof(member->group) - 1);
    member->qpn = (uint32_t)strtoul(name + sizeof(member->group), NULL, 10) & AR_MULTICAST_QPN;
    member->fd = -1;
    ar_list_append(&link->member_cache, &member->node);
    return true;
}

uint32_t ar_group_next_member(const struct ar_device *device, const union ibv_gid *group,
                              uint32_t after)
{
    struct ar_local_link *link = ar_local_link_of(device);
    const struct member wanted = member_of(group, 0);
    uint32_t next = 0;

    pthread_mutex_lock(&link->groups_lock);
    const uint64_t now_ns = ar_now_ns();
    if (!after && now_ns >= link->cache_expires_ns) {
        ar_list_for_each(struct member, member, &link->member_cache, node)
            drop_member(member);
        link->cache_expires_ns = now_ns + AR_GROUP_SETTLE_NS;
        if (!ar_lines_walk("/proc/thread-self/net/unix", cache_member, link))
            ar_explain("a multicast reaches nobody on this host: cannot read /proc/net/unix: %m");
    }
    ar_list_for_each(struct member, member, &link->member_cache, node)
        if (member->qpn > after && (!next || member->qpn < next) &&
            strcmp(member->group, wanted.group) == 0)
            next = member->qpn;
    pthread_mutex_unlock(&link->groups_lock);
    return next;
}
