#include "link/local/xrc_shadow.h"

#include <stdlib.h>

#include "link/local/local_qp.h"
#include "link/local/meeting.h"

struct xrc_shadow {
    struct ar_list node;
    struct ar_qp *qp;
    struct ar_peer *owner;
    uint32_t resets; /* of the real QP, when this was made */
};

static void destroy(struct xrc_shadow *xrc_shadow)
{
    ar_list_remove(&xrc_shadow->node);
    ar_xrc_shadow_destroy(xrc_shadow->qp);
    ar_peer_release(xrc_shadow->owner);
    free(xrc_shadow);
}

/*
 * Takes over the real QP's attributes. False once that has stopped receiving. If its process
 * ends, a message that has begun is finished, since another may inherit the QP.
 */
static bool follow(const struct xrc_shadow *xrc_shadow)
{
    struct ar_qp *qp = xrc_shadow->qp;
    const struct ar_number_record *record = ar_peer_record(xrc_shadow->owner, qp->number);
    const union ar_qp_access qp_access = {record->qp_access};
    const union ar_qp_params params = {
        xrc_shadow->owner->directory->qp_params[ar_number_slot(qp->number)]};

    qp->attr.dest_qp_num = qp_access.dest_qpn;
    qp->attr.qp_access_flags =
        (uint32_t)qp_access.access << 1 | (record->flush_access & 3U) * AR_ACCESS_FLUSH_GLOBAL;
    qp->mtu_bytes = ar_mtu_bytes(ar_min(params.path_mtu, IBV_MTU_4096));
    qp->attr.max_dest_rd_atomic = 1;
    qp->attr.min_rnr_timer = record->rnr_timer;
    qp->xrc.xrcd_id = record->xrcd_id;
    return qp_access.type == IBV_QPT_XRC_RECV && record->number == qp->number &&
           record->resets == xrc_shadow->resets &&
           (!ar_peer_is_gone(xrc_shadow->owner) || qp->incoming.active);
}

static struct xrc_shadow *create(struct ar_engine *engine, uint32_t number)
{
    struct ar_peer *owner = ar_peer_find(engine->device, ar_number_block(number));
    struct xrc_shadow *xrc_shadow = owner && owner->ready ? malloc(sizeof(*xrc_shadow)) : NULL;
    struct ar_qp *qp = xrc_shadow
                           ? ar_xrc_shadow_create(engine, number, 0, &(struct ibv_qp_attr){0},
                                                  &(struct ar_address){.link = AR_LINK_LOCAL})
                           : NULL;

    if (!qp) {
        ar_peer_release(owner);
        free(xrc_shadow);
        return NULL;
    }
    ar_local_qp_of(qp)->bypassed = ar_peer_bypassed(owner, number);
    *xrc_shadow = (struct xrc_shadow){
        .qp = qp, .owner = owner, .resets = ar_peer_record(owner, number)->resets};
    ar_list_append(&ar_local_poll_set_of(engine)->xrc_shadows, &xrc_shadow->node);
    return xrc_shadow;
}

struct ar_qp *ar_xrc_shadow_find(struct ar_engine *engine, uint32_t number)
{
    struct ar_list *xrc_shadows = &ar_local_poll_set_of(engine)->xrc_shadows;

    ar_list_for_each(struct xrc_shadow, xrc_shadow, xrc_shadows, node)
        if (xrc_shadow->qp->number == number && follow(xrc_shadow))
            return xrc_shadow->qp;
    ar_list_for_each(struct xrc_shadow, xrc_shadow, xrc_shadows, node)
        if (!follow(xrc_shadow))
            destroy(xrc_shadow);

    struct xrc_shadow *xrc_shadow = create(engine, number);
    return xrc_shadow && follow(xrc_shadow) ? xrc_shadow->qp : NULL;
}

bool ar_xrc_shadow_awaits_owner(struct ar_device *device, uint32_t number)
{
    struct ar_peer *owner = ar_peer_find(device, ar_number_block(number));
    const bool awaits = owner && !owner->ready;

    ar_peer_release(owner);
    return awaits;
}

void ar_xrc_shadow_report(const struct ar_qp *qp, enum ar_syndrome syndrome)
{
    struct ar_message message = {.type = AR_MESSAGE_CALL,
                                 .call = {.xrcd_id = qp->xrc.xrcd_id,
                                          .operation = AR_XRC_FAIL,
                                          .qpn = qp->number,
                                          .argument = (int32_t)syndrome}};
    struct ar_peer *owner = ar_peer_find(qp->device, ar_number_block(qp->number));

    if (owner)
        ar_peer_send(owner, &message);
    ar_peer_release(owner);
}

void ar_xrc_shadows_move(struct ar_list *xrc_shadows, struct ar_engine *into)
{
    ar_list_for_each(struct xrc_shadow, xrc_shadow, xrc_shadows, node) {
        if (into)
            xrc_shadow->qp->member.engine = into;
        else
            destroy(xrc_shadow);
    }
    if (into)
        ar_list_splice(&ar_local_poll_set_of(into)->xrc_shadows, xrc_shadows);
}
