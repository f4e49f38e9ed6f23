#include "proxy/client/verbs.h"

#include <errno.h>
#include <stdlib.h>

#include "base/guard.h"
#include "core/device/object.h"
#include "core/device/route.h"
#include "core/setup.h"

struct group_change {
    struct ar_list node;
    struct ar_proxy_request request;
};

/* A process has one device, and a forked child keeps its layers of verbs. */
static struct ar_verbs_layer layer;
static struct ar_device *layered_device;

static AR_THREAD_LOCAL struct {
    union ibv_gid destination;
    struct ar_ip_route route;
} last_found;

static bool may_wait(void)
{
    return !ar_guard_is_inside() && !pthread_equal(pthread_self(), ar_process.progress.thread);
}

int ar_proxy_find_route(struct ar_host *host, const struct ar_address *address,
                        struct ar_ip_route *route)
{
    const struct ar_proxy_request request = {.verb = AR_PROXY_FIND_ROUTE,
                                             .gid = address->dgid,
                                             .source = address->sgid,
                                             .ifindex = address->ifindex,
                                             .is_pinned = address->is_pinned};

    if (may_wait()) {
        struct ar_proxy_reply reply;
        const int error = ar_proxy_call(host->state, request, &reply);

        if (error)
            return error;
        last_found.destination = address->dgid;
        last_found.route = reply.route;
    } else if (!ar_gid_equal(&last_found.destination, &address->dgid) ||
               !ar_gid_equal(&last_found.route.source, &address->sgid)) {
        return EWOULDBLOCK;
    }
    *route = last_found.route;
    return 0;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    struct ar_address address;
    uint8_t hop_limit;
    const bool needs_route = (mask & IBV_QP_AV) && qp->qp_type != IBV_QPT_UD &&
                             attr->ah_attr.is_global && ar_proxy_session_of(layered_device);
    const int error =
        needs_route ? ar_address_resolve(layered_device, &attr->ah_attr, &address, &hop_limit) : 0;

    return error ? ar_result(error) : layer.below->modify_qp(qp, attr, mask);
}

int ar_proxy_note_group(struct ar_proxy_session *session, const union ibv_gid *group,
                        uint32_t ifindex, bool member)
{
    struct group_change *change = malloc(sizeof(*change));

    if (!change)
        return ENOMEM;
    change->request = (struct ar_proxy_request){
        .verb = member ? AR_PROXY_JOIN : AR_PROXY_LEAVE, .gid = *group, .ifindex = ifindex};
    ar_list_append(&session->group_changes, &change->node);
    return 0;
}

/* False if a limit has refused a join. An interface that cannot have the group is no failure. */
static bool send_changes(struct ar_proxy_session *session)
{
    bool has_room = true;

    ar_list_for_each(struct group_change, change, &session->group_changes, node) {
        struct ar_proxy_reply reply;

        has_room &= ar_proxy_call(session, change->request, &reply) != ENOMEM;
        ar_list_remove(&change->node);
        free(change);
    }
    return has_room;
}

/* NULL in a forked child that has not opened the device. */
static struct ar_proxy_session *begin_changes(void)
{
    struct ar_proxy_session *session = ar_proxy_session_of(layered_device);

    if (session)
        pthread_mutex_lock(&session->groups_lock);
    return session;
}

static int end_changes(struct ar_proxy_session *session, int result)
{
    if (session) {
        send_changes(session);
        pthread_mutex_unlock(&session->groups_lock);
    }
    return result;
}

static int attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    struct ar_proxy_session *session = begin_changes();
    int error = layer.below->attach_mcast(qp, gid, lid);

    if (!error && session && !send_changes(session)) {
        layer.below->detach_mcast(qp, gid, lid);
        error = ar_result(ENOMEM);
    }
    return end_changes(session, error);
}

static int detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    struct ar_proxy_session *session = begin_changes();

    return end_changes(session, layer.below->detach_mcast(qp, gid, lid));
}

static int close_device(struct ibv_context *context)
{
    struct ar_proxy_session *session = begin_changes();

    return end_changes(session, layer.below->close_device(context));
}

void ar_proxy_stack_verbs(struct ar_device *device)
{
    static const struct ar_verbs verbs = {.modify_qp = modify_qp,
                                          .attach_mcast = attach_mcast,
                                          .detach_mcast = detach_mcast,
                                          .close_device = close_device};

    layered_device = device;
    if (!layer.below)
        ar_device_stack_verbs(device, &layer, &verbs);
}
