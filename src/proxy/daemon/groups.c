#include "proxy/daemon/groups.h"

#include <errno.h>
#include <stdlib.h>

#include "proxy/daemon/devices.h"

enum {
    MAX_MEMBERSHIPS = 1024, /* of a client */
};

struct membership {
    struct ar_list node;
    struct ar_cm_entry by_group;
    struct ar_proxy_client *client;
    union ibv_gid group;
    uint32_t ifindex;
};

static bool is_in(const struct membership *member, const union ibv_gid *group, uint32_t ifindex)
{
    return member->ifindex == ifindex && ar_gid_equal(&member->group, group);
}

/* With `client` NULL, any client's. */
static struct membership *find_member(struct ar_proxy *proxy, const struct ar_proxy_client *client,
                                      const union ibv_gid *group, uint32_t ifindex)
{
    const uint64_t key = ar_proxy_key(proxy, group, ifindex);

    ar_cm_table_for_each(struct membership, member, &proxy->memberships, key, by_group)
        if (is_in(member, group, ifindex) && (!client || member->client == client))
            return member;
    return NULL;
}

int ar_proxy_group_join(struct ar_proxy *proxy, struct ar_proxy_client *client,
                        const union ibv_gid *group, uint32_t ifindex, struct ar_proxy_reply *reply)
{
    if (!ar_gid_is_multicast(group) || !ar_proxy_device_has_interface(client->device, ifindex))
        return EINVAL;
    if (find_member(proxy, client, group, ifindex))
        return EADDRINUSE;
    if (client->membership_count == MAX_MEMBERSHIPS)
        return ar_proxy_refuse(reply, ENOMEM, "a client can be in %d groups", MAX_MEMBERSHIPS);

    struct membership *membership = malloc(sizeof(*membership));
    int error = membership ? 0 : ENOMEM;
    if (!error && !find_member(proxy, NULL, group, ifindex))
        error = proxy->wire->subscribe(proxy->wire, group, ifindex, true);
    if (error) {
        free(membership);
        return error;
    }
    *membership = (struct membership){.client = client, .group = *group, .ifindex = ifindex};
    client->membership_count++;
    ar_list_append(&client->memberships, &membership->node);
    ar_cm_table_add(&proxy->memberships, &membership->by_group,
                    ar_proxy_key(proxy, group, ifindex));
    return 0;
}

static void leave(struct ar_proxy *proxy, struct membership *membership)
{
    membership->client->membership_count--;
    ar_list_remove(&membership->node);
    ar_cm_table_remove(&membership->by_group);
    if (!find_member(proxy, NULL, &membership->group, membership->ifindex))
        proxy->wire->subscribe(proxy->wire, &membership->group, membership->ifindex, false);
    free(membership);
}

void ar_proxy_group_leave(struct ar_proxy *proxy, struct ar_proxy_client *client,
                          const union ibv_gid *group, uint32_t ifindex)
{
    struct membership *membership = find_member(proxy, client, group, ifindex);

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
    const uint64_t key = ar_proxy_key(proxy, &address->dgid, address->ifindex);

    ar_cm_table_for_each(struct membership, member, &proxy->memberships, key, by_group)
        if (is_in(member, &address->dgid, address->ifindex))
            ar_proxy_deliver(proxy, member->client, address, frame);
    return find_member(proxy, NULL, &address->dgid, address->ifindex);
}
