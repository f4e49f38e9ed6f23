#include "link/roce/relay_service.h"

#include <stdlib.h>

#include "base/clock.h"
#include "core/device/membership.h"
#include "core/queue/qp_state.h"
#include "core/queue/responder.h"
#include "core/queue/xrc.h"
#include "link/roce/responses.h"
#include "link/roce/roce_qp.h"
#include "link/roce/scratch.h"

#define INQUIRY_PERIOD_NS (2 * AR_SECOND)

/* Used only by the progress thread. */
struct xrc_shadow {
    struct ar_list node;
    struct xrc_shadow *next_in_bucket;
    struct ar_qp *qp;
    uint64_t identity;
};

/* Where it is in its bucket, or would be added. An identity is random, but for its lowest bit. */
static struct xrc_shadow **place_of(struct ar_roce_link *link, uint64_t identity)
{
    struct xrc_shadow **place = &link->shadow_buckets[(identity >> 1) % AR_SHADOW_BUCKETS];

    while (*place && (*place)->identity != identity)
        place = &(*place)->next_in_bucket;
    return place;
}

static void dismiss(struct ar_roce_link *link, struct xrc_shadow *xrc_shadow)
{
    struct ar_qp *qp = xrc_shadow->qp;
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    /* A message that it had begun ends in a flushed receive. */
    ar_qp_enter_error(qp);
    ar_engine_remove(&qp->member);
    ar_xrc_shadow_destroy(qp);
    ar_engine_leave(engine);
    ar_list_remove(&xrc_shadow->node);
    *place_of(link, xrc_shadow->identity) = xrc_shadow->next_in_bucket;
    free(xrc_shadow);
}

/* NULL unless the packet names an SRQ of this process, in the QP's domain. */
static struct xrc_shadow *create_xrc_shadow(struct ar_roce_link *link,
                                            const struct ar_relay_note *note,
                                            const struct ar_inbound *first)
{
    struct ar_packet packet;
    struct ar_engine *engine = ar_packet_parse(first->data, first->length, &packet) == AR_PARSED
                                   ? ar_engine_enter_number(link->device, packet.srq_number)
                                   : NULL;
    if (!engine)
        return NULL;

    const struct ar_srq *srq = ar_xrc_find_srq(engine, packet.srq_number);
    struct xrc_shadow *xrc_shadow =
        srq && srq->xrcd->id == note->xrcd_id ? malloc(sizeof(*xrc_shadow)) : NULL;
    const struct ibv_qp_attr attr = {.dest_qp_num = note->dest_qpn,
                                     .path_mtu =
                                         ar_min(ar_max(note->path_mtu, IBV_MTU_256), IBV_MTU_4096)};
    struct ar_qp *qp =
        xrc_shadow ? ar_xrc_shadow_create(engine, note->qpn, note->xrcd_id, &attr, &note->address)
                   : NULL;
    if (qp) {
        ar_roce_qp_of(qp)->relay.identity = note->identity;
        ar_engine_add(engine, &qp->member);
    }
    ar_engine_leave(engine);
    if (!qp) {
        free(xrc_shadow);
        return NULL;
    }
    *xrc_shadow = (struct xrc_shadow){.qp = qp, .identity = note->identity};
    ar_list_append(&link->xrc_shadows, &xrc_shadow->node);
    *place_of(link, note->identity) = xrc_shadow;
    ar_task_schedule(&link->inquiry, ar_now_ns() + INQUIRY_PERIOD_NS);
    return xrc_shadow;
}

static void replay(struct ar_roce_qp *roce_qp, const struct ar_handover *handover)
{
    const struct ar_inbound *inbound = handover->packets;
    struct ar_packet packet;

    if (!handover->label.count ||
        ar_packet_parse(inbound->data, inbound->length, &packet) != AR_PARSED)
        return;
    /* Leave the response to the timer, which paces long reads and survives the QP's failure. */
    ar_responses_replay(&roce_qp->transport, &packet);
    roce_qp->transport.responder.resume_ns = 1;
    ar_roce_qp_receive(roce_qp, NULL, 0, false);
}

static void serve_xrc_shadow(struct ar_roce_link *link, struct ar_relay_note *note,
                             const struct ar_handover *handover)
{
    struct xrc_shadow *xrc_shadow = *place_of(link, note->identity);

    if (!xrc_shadow && note->kind == AR_RELAY_LEND && handover->label.count) {
        xrc_shadow = create_xrc_shadow(link, note, handover->packets);
        /* Only the packet at the loan's PSN is sure to be meant for this process. */
        if (!xrc_shadow)
            ar_relay_tell(link, handover->label.block, *note,
                          ar_bth_psn(handover->packets->data) == note->psn ? AR_RELAY_DISOWN
                                                                           : AR_RELAY_RETURN);
    }
    if (xrc_shadow && note->kind == AR_RELAY_DISMISS)
        dismiss(link, xrc_shadow);
    if (!xrc_shadow || note->kind == AR_RELAY_DISMISS)
        return;

    struct ar_engine *engine = ar_engine_enter(&xrc_shadow->qp->member);
    struct ar_roce_qp *roce_qp = ar_roce_qp_of(xrc_shadow->qp);
    if (roce_qp && note->kind == AR_RELAY_REPLAY) {
        replay(roce_qp, handover);
    } else if (roce_qp) {
        xrc_shadow->qp->attr.min_rnr_timer = note->min_rnr_timer & AR_AETH_VALUE;
        xrc_shadow->qp->attr.max_dest_rd_atomic = note->max_dest_rd_atomic;
        xrc_shadow->qp->attr.qp_access_flags = note->access;
        xrc_shadow->qp->address = note->address;
        if (roce_qp->relay.epoch != note->epoch)
            ar_relay_take_turn(&roce_qp->transport, &roce_qp->relay, note);
        ar_roce_qp_receive(roce_qp, handover->packets, handover->label.count, false);
    }
    note->syndrome = xrc_shadow->qp->xrc.refusal;

    const bool failed = !ar_roce_qp_of(xrc_shadow->qp);
    ar_engine_leave(engine);
    if (failed)
        ar_relay_tell(link, ar_number_block(note->qpn), *note, AR_RELAY_FAIL);
}

static void serve_owner(struct ar_roce_link *link, const struct ar_relay_note *note,
                        const struct ar_handover *handover)
{
    struct ar_qp *qp = ar_qp_enter_number(link->device, note->qpn);
    struct ar_engine *engine = qp ? ar_qp_engine(qp) : NULL;
    struct ar_roce_qp *roce_qp = qp ? ar_roce_qp_of(qp) : NULL;

    if (!roce_qp || roce_qp->relay.identity != note->identity) {
        ar_relay_tell(link, handover->label.block, *note, AR_RELAY_DISMISS);
    } else if (note->kind == AR_RELAY_REPLAY) {
        replay(roce_qp, handover);
    } else if (note->kind == AR_RELAY_RETURN) {
        if (roce_qp->relay.borrower && roce_qp->relay.epoch == note->epoch)
            ar_relay_take_turn(&roce_qp->transport, &roce_qp->relay, note);
        ar_roce_qp_receive(roce_qp, handover->packets, handover->label.count, false);
    } else if (note->kind == AR_RELAY_DISOWN) {
        ar_explain("QP %#x: a request names an SRQ that is not in its XRC domain", qp->number);
        ar_responses_refuse(&roce_qp->transport, note->psn, AR_INVALID_REQUEST);
    } else if (note->kind == AR_RELAY_FAIL) {
        ar_responder_refuse(qp, note->syndrome == AR_ACCESS_ERROR ? AR_ACCESS_ERROR
                                                                  : AR_INVALID_REQUEST);
    }
    if (engine)
        ar_engine_leave(engine);
}

/* A QP does not keep track of its shadow QPs, and its process may die, so they ask. */
static void inquire(struct ar_task *task)
{
    struct ar_roce_link *link = ar_container_of(task, struct ar_roce_link, inquiry);

    ar_list_for_each(struct xrc_shadow, xrc_shadow, &link->xrc_shadows, node) {
        const struct ar_relay_note note = {.qpn = xrc_shadow->qp->number,
                                           .identity = xrc_shadow->identity};

        if (ar_relay_tell(link, ar_number_block(note.qpn), note, AR_RELAY_INQUIRE) == ECONNREFUSED)
            dismiss(link, xrc_shadow);
    }
    if (!ar_list_empty(&link->xrc_shadows))
        ar_task_schedule(task, ar_now_ns() + INQUIRY_PERIOD_NS);
}

static void take_note(struct ar_handover_endpoint *endpoint, struct ar_handover *handover)
{
    struct ar_roce_link *link = ar_container_of(endpoint, struct ar_roce_link, xrc);
    struct ar_relay_note note;

    memcpy(&note, handover->label.note, sizeof(note));
    note.address.link = AR_LINK_ROCE;
    if (ar_device_has_block(link->device, ar_number_block(note.qpn)))
        serve_owner(link, &note, handover);
    else if (note.kind <= AR_RELAY_REPLAY)
        serve_xrc_shadow(link, &note, handover);
    ar_scratch_return(handover);
}

static void fail_loan_to(struct ar_qp *qp, void *block)
{
    struct ar_roce_qp *roce_qp = ar_roce_qp_of(qp);

    if (roce_qp && roce_qp->relay.borrower == *(uint32_t *)block)
        ar_relay_fail_loan(&roce_qp->transport, &roce_qp->relay);
}

/* The block's owner runs without the wire, so it has no SRQ for us, and no QP of a shadow's. */
static void take_refusal(struct ar_handover_endpoint *endpoint, uint32_t block)
{
    struct ar_roce_link *link = ar_container_of(endpoint, struct ar_roce_link, xrc);

    ar_device_for_each_qp(link->device, fail_loan_to, &block);
    ar_list_for_each(struct xrc_shadow, xrc_shadow, &link->xrc_shadows, node)
        if (ar_number_block(xrc_shadow->qp->number) == block)
            dismiss(link, xrc_shadow);
}

void ar_relay_service_start(struct ar_roce_link *link)
{
    ar_list_init(&link->xrc_shadows);
    link->inquiry.run = inquire;
    link->xrc.device = link->device;
    link->xrc.take = take_note;
    link->xrc.refused = take_refusal;
    ar_handover_open(&link->xrc, AR_BUS_XRC);
}
