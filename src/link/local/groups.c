#include "link/local/groups.h"

#include <stdlib.h>

#include "base/maps.h"
#include "base/sys.h"
#include "link/local/state.h"

#define PREFIX "group/"

struct ar_group_member {
    char group[2 * sizeof(union ibv_gid) + 1]; /* in hexadecimal */
    uint32_t qpn;
};

struct membership {
    struct ar_list node;
    struct ar_group_member member;
    int fd;
};

static struct ar_group_member member_of(const union ibv_gid *group, uint32_t qpn)
{
    struct ar_group_member member = {.qpn = qpn};

    for (size_t i = 0; i < 2 * sizeof(group->raw); i++)
        member.group[i] = "0123456789abcdef"[group->raw[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    return member;
}

int ar_group_join(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_local_link *link = ar_local_link_of(qp->device);
    struct membership *membership = malloc(sizeof(*membership));

    if (!membership)
        return ENOMEM;
    membership->member = member_of(group, qp->number);
    pthread_mutex_lock(&link->groups_lock);
    membership->fd = ar_host_claim_name(qp->device->config.host, PREFIX "%s/%u",
                                        membership->member.group, qp->number);
    const int error = membership->fd < 0 ? ar_refuse(errno, "ibv_attach_mcast: %m") : 0;
    if (error)
        free(membership);
    else
        ar_list_append(&link->memberships, &membership->node);
    pthread_mutex_unlock(&link->groups_lock);
    return error;
}

void ar_group_leave(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_local_link *link = ar_local_link_of(qp->device);
    const struct ar_group_member leaver = member_of(group, qp->number);

    pthread_mutex_lock(&link->groups_lock);
    ar_list_for_each(struct membership, membership, &link->memberships, node) {
        if (membership->member.qpn == leaver.qpn &&
            strcmp(membership->member.group, leaver.group) == 0) {
            ar_list_remove(&membership->node);
            ar_sys_close(membership->fd);
            free(membership);
        }
    }
    pthread_mutex_unlock(&link->groups_lock);
}

static bool count_member(char *line, void *argument)
{
    struct ar_local_link *link = argument;
    const char *host = link->device->config.host->socket_prefix;
    const char *name = strchr(line, '@');
    struct ar_group_member member = {0};

    if (!name || strncmp(++name, host, strlen(host)) != 0 ||
        strncmp(name += strlen(host), PREFIX, strlen(PREFIX)) != 0 ||
        strlen(name += strlen(PREFIX)) <= sizeof(member.group))
        return true;
    memcpy(member.group, name, sizeof(member.group) - 1);
    member.qpn = (uint32_t)strtoul(name + sizeof(member.group), NULL, 10) & AR_MULTICAST_QPN;
    if (link->census.count == link->census.capacity) {
        struct ar_group_member *grown =
            reallocarray(link->census.members, link->census.capacity * 2 + 16, sizeof(member));
        if (!grown)
            return false;
        link->census.members = grown;
        link->census.capacity = link->census.capacity * 2 + 16;
    }
    link->census.members[link->census.count++] = member;
    return true;
}

uint32_t ar_group_next_member(const struct ar_device *device, const union ibv_gid *group,
                              uint32_t after)
{
    struct ar_local_link *link = ar_local_link_of(device);
    const struct ar_group_member wanted = member_of(group, 0);
    uint32_t next = 0;

    pthread_mutex_lock(&link->groups_lock);
    const uint64_t now_ns = ar_now_ns();
    if (!after && now_ns >= link->census.expires_ns) {
        link->census.count = 0;
        link->census.expires_ns = now_ns + AR_GROUP_SETTLE_NS;
        if (!ar_lines_walk("/proc/thread-self/net/unix", count_member, link))
            ar_explain("a multicast reaches nobody on this host: cannot read /proc/net/unix: %m");
    }
    for (size_t i = 0; i < link->census.count; i++) {
        const struct ar_group_member *member = &link->census.members[i];

        if (member->qpn > after && (!next || member->qpn < next) &&
            strcmp(member->group, wanted.group) == 0)
            next = member->qpn;
    }
    pthread_mutex_unlock(&link->groups_lock);
    return next;
}
