#include "proxy/daemon/groups.h"

#include <errno.h>
#include <stdlib.h>

#include "proxy/daemon/devices.h"
#include "proxy/daemon/inbox.h"

enum {
    MAX_MEMBERSHIPS = 1024, /* of a client */
};

struct group {
    struct ar_cm_entry by_gid;
    struct ar_list members;
    union ibv_gid gid;
    uint32_t ifindex;
};

struct membership {
    struct ar_list node;
    struct ar_list in_group;
    struct ar_cm_entry by_client;
    struct ar_proxy_client *client;
    struct group *group;
};

static struct group *find_group(struct ar_proxy *proxy, const union ibv_gid *gid, uint32_t ifindex)
{
    const uint64_t key = ar_proxy_key(proxy, gid, ifindex);

    ar_cm_table_for_each(struct group, group, &proxy->groups, key, by_gid)
        if (group->ifindex == ifindex && ar_gid_equal(&group->gid, gid))
            return group;
    return NULL;
}

static uint64_t member_key(const struct group *group, const struct ar_proxy_client *client)
{
    return group->by_gid.key + client->block;
}

/* `group` may be NULL. */
static struct membership *find_member(struct ar_proxy *proxy, const struct group *group,
                                      const struct ar_proxy_client *client)
{
    if (!group)
        return NULL;
    ar_cm_table_for_each(struct membership, member, &proxy->memberships, member_key(group, client),
                         by_client)
        if (member->group == group && member->client == client)
            return member;
    return NULL;
}

static int add_group(struct ar_proxy *proxy, const union ibv_gid *gid, uint32_t ifindex,
                     struct group **added, struct ar_proxy_reply *reply)
{
    struct group *group = malloc(sizeof(*group));

    if (!group)
        return ar_proxy_refuse(reply, ENOMEM, "it is out of memory");

    const int error = proxy->wire->subscribe(proxy->wire, gid, ifindex, true);
    if (error) {
        free(group);
        return error != ENOBUFS && error != ENOMEM
                   ? error
                   : ar_proxy_refuse(reply, ENOMEM,
                                     "its socket is in as many groups as "
                                     "net.ipv4.igmp_max_memberships and net.core.optmem_max allow");
    }
    *group =
        (struct group){.members = AR_LIST_INIT(group->members), .gid = *gid, .ifindex = ifindex};
    ar_cm_table_add(&proxy->groups, &group->by_gid, ar_proxy_key(proxy, gid, ifindex));
    *added = group;
    return 0;
}

int ar_proxy_group_join(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const union ibv_gid *gid, uint32_t ifindex, struct ar_proxy_reply *reply)
{
    struct group *group = find_group(proxy, gid, ifindex);

    if (!ar_gid_is_multicast(gid) || !ar_proxy_device_has_interface(client->device, ifindex))
        return EINVAL;
    if (find_member(proxy, group, client))
        return EADDRINUSE;
    if (client->membership_count == MAX_MEMBERSHIPS)
        return ar_proxy_refuse(reply, ENOMEM, "a client can be in %d groups; leave one first",
                               MAX_MEMBERSHIPS);

    struct membership *membership = malloc(sizeof(*membership));
    if (!membership)
        return ar_proxy_refuse(reply, ENOMEM, "it is out of memory");

    const int error = group ? 0 : add_group(proxy, gid, ifindex, &group, reply);
    if (!group) {
        free(membership);
        return error;
    }
    *membership = (struct membership){.client = client, .group = group};
    client->membership_count++;
    ar_list_append(&client->memberships, &membership->node);
    ar_list_append(&group->members, &membership->in_group);
    ar_cm_table_add(&proxy->memberships, &membership->by_client, member_key(group, client));
    return 0;
}

static void leave(struct ar_proxy *proxy, struct membership *membership)
{
    struct group *group = membership->group;

    membership->client->membership_count--;
    ar_list_remove(&membership->node);
    ar_list_remove(&membership->in_group);
    ar_cm_table_remove(&membership->by_client);
    free(membership);
    if (!ar_list_empty(&group->members))
        return;
    proxy->wire->subscribe(proxy->wire, &group->gid, group->ifindex, false);
    ar_cm_table_remove(&group->by_gid);
    free(group);
}

void ar_proxy_group_leave(struct ar_proxy *proxy, struct ar_proxy_client *client,
                          const union ibv_gid *gid, uint32_t ifindex)
{
    struct membership *membership = find_member(proxy, find_group(proxy, gid, ifindex), client);

    if (membership)
        leave(proxy, membership);
}

void ar_proxy_group_leave_all(struct ar_proxy *proxy, struct ar_proxy_client *client)
{
    ar_list_for_each(struct membership, membership, &client->memberships, node)
        leave(proxy, membership);
}

bool ar_proxy_group_deliver(struct ar_proxy *proxy, const struct ar_address *address,
                            const struct ar_frame *frame)
{
    const struct group *group = find_group(proxy, &address->dgid, address->ifindex);

    if (!group)
        return false;
    ar_list_for_each(struct membership, member, &group->members, in_group)
        ar_proxy_deliver(proxy, NULL, member->client, address, frame);
    return true;
}
