/*
 * Multicast without a daemon. An attached QP binds an abstract socket named for the group and its
 * number, which vanishes with its process, and senders read these names from /proc/net/unix.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/kept.h"
#include "base/log.h"
#include "base/maps.h"
#include "base/sys.h"
#include "link/local/connection.h"
#include "link/local/socket.h"

#define PREFIX "anyrdma/group/"

struct member {
    char group[2 * sizeof(union ibv_gid) + 1]; /* in hexadecimal */
    uint32_t qpn;
};

struct membership {
    struct ar_list node;
    struct member member;
    int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ar_list memberships = AR_LIST_INIT(memberships);
static struct {
    struct member *members;
    size_t count;
    size_t capacity;
    uint64_t expires_ns;
} census;

static void forget_memberships(void)
{
    ar_list_for_each(struct membership, membership, &memberships, node)
        ar_sys_close(membership->fd);
    ar_list_init(&memberships);
    census.expires_ns = 0;
}

static void lock_groups(void)
{
    static struct ar_fork_hook hook = {
        .rank = AR_FORK_LINK, .lock = &lock, .child = forget_memberships};

    ar_fork_register(&hook);
    pthread_mutex_lock(&lock);
}

static struct member member_of(const union ibv_gid *group, uint32_t qpn)
{
    struct member member = {.qpn = qpn};

    for (size_t i = 0; i < 2 * sizeof(group->raw); i++)
        member.group[i] = "0123456789abcdef"[group->raw[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    return member;
}

int ar_group_join(struct ar_qp *qp, const union ibv_gid *group)
{
    struct membership *membership = malloc(sizeof(*membership));
    char name[80];

    if (!membership)
        return ENOMEM;
    membership->member = member_of(group, qp->number);
    snprintf(name, sizeof(name), PREFIX "%s/%u", membership->member.group, qp->number);
    lock_groups();
    membership->fd = ar_keep_fd(ar_socket_bind(name));
    const int error = membership->fd < 0 ? ar_refuse(errno, "ibv_attach_mcast: %m") : 0;
    if (error)
        free(membership);
    else
        ar_list_append(&memberships, &membership->node);
    pthread_mutex_unlock(&lock);
    return error;
}

void ar_group_leave(struct ar_qp *qp, const union ibv_gid *group)
{
    const struct member leaver = member_of(group, qp->number);

    lock_groups();
    ar_list_for_each(struct membership, membership, &memberships, node) {
        if (membership->member.qpn == leaver.qpn &&
            strcmp(membership->member.group, leaver.group) == 0) {
            ar_list_remove(&membership->node);
            ar_sys_close(membership->fd);
            free(membership);
        }
    }
    pthread_mutex_unlock(&lock);
}

static bool count_member(char *line, void *unused)
{
    const char *name = strstr(line, "@" PREFIX);
    struct member member = {0};

    (void)unused;
    if (!name || strlen(name += sizeof(PREFIX)) <= sizeof(member.group))
        return true;
    memcpy(member.group, name, sizeof(member.group) - 1);
    member.qpn = (uint32_t)strtoul(name + sizeof(member.group), NULL, 10) & AR_MULTICAST_QPN;
    if (census.count == census.capacity) {
        struct member *grown =
            reallocarray(census.members, census.capacity * 2 + 16, sizeof(member));
        if (!grown)
            return false;
        census.members = grown;
        census.capacity = census.capacity * 2 + 16;
    }
    census.members[census.count++] = member;
    return true;
}

uint32_t ar_group_next_member(const union ibv_gid *group, uint32_t after)
{
    const struct member wanted = member_of(group, 0);
    uint32_t next = 0;

    lock_groups();
    const uint64_t now_ns = ar_now_ns();
    if (!after && now_ns >= census.expires_ns) {
        census.count = 0;
        census.expires_ns = now_ns + AR_GROUP_SETTLE_NS;
        if (!ar_lines_walk("/proc/thread-self/net/unix", count_member, NULL))
            ar_explain("a multicast reaches nobody on this host: cannot read /proc/net/unix: %m");
    }
    for (size_t i = 0; i < census.count; i++) {
        const struct member *member = &census.members[i];

        if (member->qpn > after && (!next || member->qpn < next) &&
            strcmp(member->group, wanted.group) == 0)
            next = member->qpn;
    }
    pthread_mutex_unlock(&lock);
    return next;
}
