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

/* The first after `after`, or of all if that is NULL. */
static struct membership *next_member(struct ar_proxy *proxy, const union ibv_gid *group,
                                      uint32_t ifindex, const struct membership *after)
{
    for (struct ar_cm_entry *entry =
             after ? ar_cm_table_next(&after->by_group)
                   : ar_cm_table_find(&proxy->memberships, ar_proxy_key(proxy, group, ifindex));
         entry; entry = ar_cm_table_next(entry)) {
        struct membership *membership = ar_container_of(entry, struct membership, by_group);

        if (membership->ifindex == ifindex && ar_gid_equal(&membership->group, group))
            return membership;
    }
    return NULL;
}

static struct membership *find_member(struct ar_proxy *proxy, const struct ar_proxy_client *client,
                                      const union ibv_gid *group, uint32_t ifindex)
{
    struct membership *membership = NULL;

    do
        membership = next_member(proxy, group, ifindex, membership);
    while (membership && membership->client != client);
    return membership;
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
    if (!error && !next_member(proxy, group, ifindex, NULL))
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
    if (!next_member(proxy, &membership->group, membership->ifindex, NULL))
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
    const struct membership *first = next_member(proxy, &address->dgid, address->ifindex, NULL);

    for (const struct membership *membership = first; membership;
         membership = next_member(proxy, &address->dgid, address->ifindex, membership))
        ar_proxy_deliver(proxy, membership->client, address, frame);
    return first;
}
