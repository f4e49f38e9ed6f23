#include "core/verbs/multicast.h"

#include <stdlib.h>

#include "base/shortage.h"
#include "base/sys.h"

static void leave_links(struct ar_qp *qp, const union ibv_gid *group, enum ar_link_id end)
{
    for (enum ar_link_id id = 0; id < end; id++) {
        const struct ar_link *link = ar_device_link(qp->device, id);

        if (link && link->leave)
            link->leave(qp, group);
    }
}

static int join_links(struct ar_qp *qp, const union ibv_gid *group)
{
    for (enum ar_link_id id = 0; id < AR_LINK_COUNT; id++) {
        const struct ar_link *link = ar_device_link(qp->device, id);
        const int error = link && link->join ? link->join(qp, group) : 0;

        if (error) {
            leave_links(qp, group, id);
            return error;
        }
    }
    return 0;
}

static int check_room(const struct ar_device *device, const union ibv_gid *group, bool *is_new)
{
    const struct ar_limits *limits = &device->limits;
    uint32_t groups = 0;
    uint32_t members = 0;

    for (const struct ar_mcast_attachment *at = ar_process.attachments; at; at = at->next) {
        groups += at->device == device && at->stands_for_group;
        members += at->device == device && ar_gid_equal(&at->group, group);
    }
    *is_new = !members;
    if (device->multicast_attachments == limits->multicast_attachments)
        return ar_refuse(ENOMEM, "ibv_attach_mcast: a process may have %u attachments",
                         limits->multicast_attachments);
    if (members == limits->multicast_group_qps)
        return ar_refuse(ENOMEM, "ibv_attach_mcast: a group may have %u QPs", members);
    if (*is_new && groups == limits->multicast_groups)
        return ar_refuse(ENOMEM, "ibv_attach_mcast: a process may be in %u groups", groups);
    return 0;
}

static int count_in(struct ar_mcast_attachment *attachment)
{
    pthread_mutex_lock(&ar_process.attachments_lock);
    const int error =
        check_room(attachment->device, &attachment->group, &attachment->stands_for_group);
    if (!error) {
        attachment->device->multicast_attachments++;
        attachment->next = ar_process.attachments;
        ar_process.attachments = attachment;
    }
    pthread_mutex_unlock(&ar_process.attachments_lock);
    return error;
}

static void count_out(struct ar_mcast_attachment *attachment)
{
    struct ar_mcast_attachment **place = &ar_process.attachments;

    pthread_mutex_lock(&ar_process.attachments_lock);
    attachment->device->multicast_attachments--;
    while (*place != attachment)
        place = &(*place)->next;
    *place = attachment->next;
    for (struct ar_mcast_attachment *at = ar_process.attachments;
         at && attachment->stands_for_group; at = at->next)
        if (at->device == attachment->device && ar_gid_equal(&at->group, &attachment->group)) {
            at->stands_for_group = true;
            break;
        }
    pthread_mutex_unlock(&ar_process.attachments_lock);
}

static int attach(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_mcast_attachment *attachment = malloc(sizeof(*attachment));

    if (!attachment)
        return ar_refuse_for(ENOMEM, "ibv_attach_mcast");
    *attachment = (struct ar_mcast_attachment){.group = *group, .device = qp->device};
    int error = count_in(attachment);
    if (!error && (error = join_links(qp, group)))
        count_out(attachment);
    if (error)
        free(attachment);
    else
        ar_list_append(&qp->groups, &attachment->node);
    return error;
}

static void detach(struct ar_qp *qp, struct ar_mcast_attachment *attachment)
{
    ar_list_remove(&attachment->node);
    leave_links(qp, &attachment->group, AR_LINK_COUNT);
    count_out(attachment);
    free(attachment);
}

int ar_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
    struct ar_qp *qp = ar_to_qp(ibv);

    (void)lid;
    if (!qp->device->limits.multicast_groups)
        return ar_result(ar_refuse(EOPNOTSUPP, "ibv_attach_mcast: the profile has no multicast"));
    if (qp->type != IBV_QPT_UD || !ar_gid_is_multicast(gid))
        return ar_result(
            ar_refuse(EINVAL, "ibv_attach_mcast: it takes a UD QP and a multicast GID"));
    struct ar_engine *engine = ar_engine_enter(&qp->member);
    if (!engine)
        return ar_result(ar_refuse_inherited());
    const int error = ar_qp_in_group(qp, gid) ? 0 : attach(qp, gid);
    ar_engine_leave(engine);
    if (!error)
        for (const uint64_t end_ns = ar_now_ns() + AR_GROUP_SETTLE_NS; ar_now_ns() < end_ns;)
            ar_sys_sleep(AR_GROUP_SETTLE_NS);
    return ar_result(error);
}

int ar_detach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
    struct ar_qp *qp = ar_to_qp(ibv);
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    (void)lid;
    if (!engine)
        return 0;
    struct ar_mcast_attachment *attachment = ar_qp_in_group(qp, gid);
    const int error = attachment ? 0
                                 : ar_refuse(EINVAL, "QP %#x is not attached to group %s",
                                             qp->number, ar_gid_text(gid).text);
    if (attachment)
        detach(qp, attachment);
    ar_engine_leave(engine);
    return ar_result(error);
}

void ar_qp_leave_groups(struct ar_qp *qp)
{
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    ar_list_for_each(struct ar_mcast_attachment, attachment, &qp->groups, node)
        detach(qp, attachment);
    ar_engine_leave(engine);
}
