/*
 * An XRC request goes straight to the process that has its SRQ. If the receive QP lives elsewhere,
 * a stand-in takes its place here, following the QP's record in its owner's directory.
 */
#include <stdlib.h>

#include "link/local/connection.h"

struct stand_in {
    struct ar_list node;
    struct ar_qp *qp;
    struct ar_peer *owner;
    uint32_t resets; /* of the real QP, when this was made */
};

static void destroy(struct stand_in *stand_in)
{
    ar_list_remove(&stand_in->node);
    ar_qp_reset(stand_in->qp);
    ar_peer_release(stand_in->owner);
    free(stand_in->qp);
    free(stand_in);
}

/* Takes over the real QP's attributes. False once that has stopped receiving. */
static bool follow(const struct stand_in *stand_in)
{
    struct ar_qp *qp = stand_in->qp;
    const struct ar_number_record *record = ar_peer_record(stand_in->owner, qp->number);
    const union ar_gate gate = {record->gate};

    qp->attr.dest_qp_num = gate.dest_qpn;
    qp->attr.qp_access_flags = (uint32_t)gate.access << 1;
    qp->attr.max_dest_rd_atomic = 1;
    qp->attr.min_rnr_timer = record->rnr_timer;
    qp->xrcd_id = record->xrcd_id;
    return gate.type == IBV_QPT_XRC_RECV && record->number == qp->number &&
           record->resets == stand_in->resets && !ar_peer_is_gone(stand_in->owner);
}

static struct stand_in *create(struct ar_engine *engine, uint32_t number)
{
    struct ar_peer *owner = ar_peer_find(ar_number_block(number));
    struct stand_in *stand_in = owner && owner->ready ? malloc(sizeof(*stand_in)) : NULL;
    struct ar_qp *qp = stand_in ? ar_qp_allocate(IBV_QPT_XRC_RECV) : NULL;

    if (!qp || ar_connection_attach(qp)) {
        if (owner)
            ar_peer_release(owner);
        free(qp);
        free(stand_in);
        return NULL;
    }
    qp->is_stand_in = true;
    qp->number = number;
    qp->member.engine = engine;
    qp->state = IBV_QPS_RTR;
    qp->established = true;
    qp->attached_links = 1 << AR_LINK_LOCAL;
    *stand_in = (struct stand_in){
        .qp = qp, .owner = owner, .resets = ar_peer_record(owner, number)->resets};
    return stand_in;
}

struct ar_qp *ar_stand_in_find(struct ar_engine *engine, uint32_t number)
{
    struct ar_list *stand_ins = &ar_switchboard_of(engine)->stand_ins;

    ar_list_for_each(struct stand_in, stand_in, stand_ins, node)
        if (stand_in->qp->number == number && follow(stand_in))
            return stand_in->qp;
    ar_list_for_each(struct stand_in, stand_in, stand_ins, node)
        if (!follow(stand_in))
            destroy(stand_in);

    struct stand_in *stand_in = create(engine, number);
    if (!stand_in)
        return NULL;
    ar_list_append(stand_ins, &stand_in->node);
    return follow(stand_in) ? stand_in->qp : NULL;
}

bool ar_stand_in_awaits_owner(uint32_t number)
{
    struct ar_peer *owner = ar_peer_find(ar_number_block(number));
    const bool awaits = owner && !owner->ready;

    if (owner)
        ar_peer_release(owner);
    return awaits;
}

void ar_stand_in_report(const struct ar_qp *qp, enum ar_verdict verdict)
{
    struct ar_message message = {.type = AR_MESSAGE_CALL,
                                 .call = {.xrcd_id = qp->xrcd_id,
                                          .operation = AR_XRC_FAIL,
                                          .qpn = qp->number,
                                          .argument = (int32_t)verdict}};
    struct ar_peer *owner = ar_peer_find(ar_number_block(qp->number));

    if (owner) {
        ar_peer_send(owner, &message, -1);
        ar_peer_release(owner);
    }
}

void ar_stand_ins_move(struct ar_list *stand_ins, struct ar_engine *into)
{
    ar_list_for_each(struct stand_in, stand_in, stand_ins, node) {
        if (into)
            stand_in->qp->member.engine = into;
        else
            destroy(stand_in);
    }
    if (into)
        ar_list_splice(&ar_switchboard_of(into)->stand_ins, stand_ins);
}
