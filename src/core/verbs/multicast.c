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

static int attach(struct ar_qp *qp, const union ibv_gid *group)
{
    struct ar_mcast_attachment *attachment = malloc(sizeof(*attachment));
    int error = attachment ? 0 : ar_refuse_for(ENOMEM, "ibv_attach_mcast");

    if (++qp->device->multicast_attachments > qp->device->limits.multicast_attachments)
        error = ar_refuse(ENOMEM, "ibv_attach_mcast: a process may have %u attachments",
                          qp->device->limits.multicast_attachments);
    if (!error)
        error = join_links(qp, group);
    if (error) {
        qp->device->multicast_attachments--;
        free(attachment);
        return error;
    }
    attachment->group = *group;
    ar_list_append(&qp->groups, &attachment->node);
    return 0;
}

static void detach(struct ar_qp *qp, struct ar_mcast_attachment *attachment)
{
    ar_list_remove(&attachment->node);
    leave_links(qp, &attachment->group, AR_LINK_COUNT);
    qp->device->multicast_attachments--;
    free(attachment);
}

int ar_attach_mcast(struct ibv_qp *ibv, const union ibv_gid *gid, uint16_t lid)
{
    struct ar_qp *qp = ar_to_qp(ibv);

    (void)lid;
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
