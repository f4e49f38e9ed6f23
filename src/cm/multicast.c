/* Joining a group tells the program how to address it. librdmacm then attaches the QP itself. */
#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "cm/id.h"

static struct ar_cm_table by_handle;

/* On InfiniBand, joining the zero address asks the subnet for a new group. */
static union ibv_gid new_group(void)
{
    union ibv_gid gid = {.raw = {0xff, 0x12, 0xa0, 0x1b}};

    gid.global.interface_id = ar_random();
    return gid;
}

int ar_cm_group_join(struct ar_cm_id *id, const struct ar_cm_address *address, uint64_t uid,
                     uint32_t *handle)
{
    static uint32_t last_handle;
    struct ar_cm_route route = id->route;

    if (id->state != AR_CM_ID_BOUND && id->state != AR_CM_ID_ADDRESS_RESOLVED)
        return ar_cm_id_refuse(id, "rdma_join_multicast");
    if (!id->has_device || id->qp_type != IBV_QPT_UD)
        return ar_refuse(EINVAL, "rdma_join_multicast: needs a UD id that is bound to an address");
    route.address.dgid =
        ar_cm_gid_is_any(&address->gid) && ar_port_is_infiniband() ? new_group() : address->gid;
    route.address.traffic_class = id->options.type_of_service;
    if (!ar_gid_is_multicast(&route.address.dgid))
        return ar_refuse(EINVAL, "rdma_join_multicast: %s is not a multicast address",
                         ar_gid_text(&address->gid).text);

    struct ar_cm_group *group = calloc(1, sizeof(*group));
    struct ar_cm_event *event =
        group ? ar_cm_event_create(id, AR_CM_EVENT_MULTICAST_JOIN, 0) : NULL;
    if (!event) {
        free(group);
        return ENOMEM;
    }
    *handle = ar_cm_table_free_key(&by_handle, &last_handle);
    group->id = id;
    ar_list_append(&id->groups, &group->node);
    ar_cm_table_add(&by_handle, &group->by_handle, *handle);

    event->group = group;
    event->response.uid = uid;
    event->response.id = *handle;
    event->response.param.ud.qp_num = AR_MULTICAST_QPN;
    event->response.param.ud.qkey = AR_CM_QKEY;
    ar_cm_route_describe(&route, &event->response.param.ud.ah_attr);
    ar_cm_channel_push(id->channel, event);
    return 0;
}

struct ar_cm_group *ar_cm_group_find(const struct ar_cm_channel *channel, uint32_t handle)
{
    struct ar_cm_entry *entry = ar_cm_table_find(&by_handle, handle);
    struct ar_cm_group *group =
        entry ? ar_container_of(entry, struct ar_cm_group, by_handle) : NULL;

    return group && group->id->channel == channel ? group : NULL;
}

void ar_cm_group_leave(struct ar_cm_group *group)
{
    struct ar_list events = AR_LIST_INIT(events);

    ar_cm_channel_withdraw(group->id->channel, group->id, group, &events);
    ar_cm_events_discard(&events);
    ar_cm_table_remove(&group->by_handle);
    ar_list_remove(&group->node);
    free(group);
}

void ar_cm_groups_forget(void)
{
    memset(&by_handle, 0, sizeof(by_handle));
}
