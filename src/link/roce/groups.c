#include "link/roce/groups.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/device/port.h"
#include "link/roce/roce_qp.h"

struct group {
    struct ar_list node;
    union ibv_gid gid;
    struct ar_list members; /* by rising QP number */
    uint32_t interface_count;
    uint32_t interfaces[AR_GID_SLOTS];
};

struct member {
    struct ar_list node;
    uint32_t qpn;
};

static struct group *find_group(struct ar_roce_link *link, const union ibv_gid *gid)
{
    ar_list_for_each(struct group, group, &link->groups, node)
        if (ar_gid_equal(&group->gid, gid))
            return group;
    return NULL;
}

static struct member *first_member_from(const struct group *group, uint32_t qpn)
{
    ar_list_for_each(struct member, member, &group->members, node)
        if (member->qpn >= qpn)
            return member;
    return NULL;
}

static void drop_group(struct ar_roce_link *link, struct group *group)
{
    struct ar_carrier *carrier = link->carrier;

    for (uint32_t i = 0; i < group->interface_count; i++)
        carrier->subscribe(carrier, &group->gid, group->interfaces[i], false);
    ar_list_remove(&group->node);
    free(group);
}

/* On each interface that has a GID of the group's family. */
static int subscribe(struct ar_roce_link *link, struct group *group)
{
    struct ar_carrier *carrier = link->carrier;
    struct ar_gid entry;

    for (uint32_t index = 0; index < AR_GID_SLOTS; index++) {
        if (!ar_port_gid(link->device, index, &entry) ||
            ar_gid_is_ipv4(&entry.gid) != ar_gid_is_ipv4(&group->gid))
            continue;

        const int error = carrier->subscribe(carrier, &group->gid, entry.ifindex, true);
        if (!error)
            group->interfaces[group->interface_count++] = entry.ifindex;
        else if (error == ENOBUFS || error == ENOMEM)
            return ar_refuse(ENOMEM,
                             "cannot join %s on %s: the socket is in as many groups as "
                             "net.ipv4.igmp_max_memberships and net.core.optmem_max allow",
                             ar_gid_text(&group->gid).text, entry.interface);
    }
    return 0;
}

/* NULL, with nothing joined, if memory or the socket's memberships have run out. */
static struct group *add_group(struct ar_roce_link *link, const union ibv_gid *gid)
{
    struct group *group = calloc(1, sizeof(*group));

    if (!group)
        return NULL;
    group->gid = *gid;
    ar_list_init(&group->members);
    ar_list_append(&link->groups, &group->node);
    if (subscribe(link, group) == 0)
        return group;
    drop_group(link, group);
    return NULL;
}

int ar_groups_join(struct ar_qp *qp, const union ibv_gid *gid)
{
    struct ar_roce_link *link = ar_roce_link_of(qp->device);
    struct member *member = malloc(sizeof(*member));

    if (!member)
        return ENOMEM;
    member->qpn = qp->number;
    pthread_mutex_lock(&link->groups_lock);
    struct group *group = find_group(link, gid) ?: add_group(link, gid);
    if (group) {
        struct member *next = first_member_from(group, member->qpn);
        ar_list_append(next ? &next->node : &group->members, &member->node);
    } else {
        free(member);
    }
    pthread_mutex_unlock(&link->groups_lock);
    return group ? 0 : ENOMEM;
}

void ar_groups_leave(struct ar_qp *qp, const union ibv_gid *gid)
{
    struct ar_roce_link *link = ar_roce_link_of(qp->device);

    pthread_mutex_lock(&link->groups_lock);
    struct group *group = find_group(link, gid);
    struct member *member = group ? first_member_from(group, qp->number) : NULL;
    if (member && member->qpn == qp->number) {
        ar_list_remove(&member->node);
        free(member);
        if (ar_list_empty(&group->members))
            drop_group(link, group);
    }
    pthread_mutex_unlock(&link->groups_lock);
}

/* 0 after the last. */
static uint32_t next_member(struct ar_roce_link *link, const union ibv_gid *gid, uint32_t after)
{
    pthread_mutex_lock(&link->groups_lock);
    const struct group *group = find_group(link, gid);
    const struct member *member = group ? first_member_from(group, after + 1) : NULL;
    const uint32_t qpn = member ? member->qpn : 0;
    pthread_mutex_unlock(&link->groups_lock);
    return qpn;
}

void ar_groups_deliver(struct ar_roce_link *link, const struct ar_inbound *packet)
{
    const union ibv_gid *gid = &packet->address->dgid;
    uint32_t qpn = next_member(link, gid, 0);

    if (!qpn)
        ar_counter_add(link->device, AR_COUNT_MISDIRECTED_PACKETS, 1);
    for (; qpn; qpn = next_member(link, gid, qpn)) {
        struct ar_qp *qp = ar_qp_enter_number(link->device, qpn);
        if (!qp)
            continue;

        struct ar_engine *engine = ar_qp_engine(qp);
        if (ar_roce_qp_of(qp) && ar_qp_in_group(qp, gid))
            ar_roce_qp_receive(ar_roce_qp_of(qp), packet, 1, false);
        ar_engine_leave(engine);
    }
}
