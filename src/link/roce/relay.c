/*
 * Only an SRQ's own process can reach its receives and its keys. So between two messages the
 * receive QP lends its turn, which is the expected PSN, to a stand-in there, and passes packets on.
 * The stand-in answers the requester itself, from the same address and port. When a message for
 * some other process is due, it gives the turn back with the packets that it did not take.
 *
 * Any note may be lost: each says all that its reader needs, and the requester sends again.
 */
#include "link/roce/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "core/xrc.h"
#include "link/roce/attachment.h"
#include "link/roce/handover.h"
#include "link/roce/receiver.h"
#include "link/roce/responder.h"
#include "link/roce/scratch.h"

#define PURPOSE "xrc"
#define INQUIRY_PERIOD_NS (2 * AR_SECOND)

enum note_kind {
    LEND,    /* to a stand-in: requests, and the turn */
    DISMISS, /* to a stand-in: its QP is gone */
    REPEAT,  /* to whoever carried out a fetch: it was asked for again */
    RETURN,  /* to the QP: the turn, and requests */
    DISOWN,  /* to the QP: the request at `psn` names no SRQ of ours */
    FAIL,    /* to the QP: the stand-in has refused a request, and sent the NAK */
    INQUIRE, /* to the QP: is it still there? */
};

struct note {
    uint8_t kind;
    uint8_t verdict;
    uint8_t path_mtu;
    uint8_t min_rnr_timer;
    uint8_t max_dest_rd_atomic;
    uint32_t qpn;
    uint32_t dest_qpn;
    uint32_t access;
    uint32_t epoch;
    uint32_t psn;
    uint32_t msn;
    uint64_t identity;
    uint64_t xrcd_id;
    struct ar_address address;
};
_Static_assert(sizeof(struct note) <= AR_HANDOVER_NOTE_BYTES, "a note fits a handover");
_Static_assert(sizeof(struct ar_handover) <= AR_SCRATCH_BYTES, "a handover fits a scratch buffer");

/* The progress thread's. */
struct stand_in {
    struct ar_list node;
    struct ar_qp *qp;
    uint64_t identity;
};

static struct ar_list stand_ins = AR_LIST_INIT(stand_ins);
static struct ar_watch watch = {.fd = -1};
static struct ar_task inquiry;

static struct note note_of(const struct ar_transport *transport, const struct ar_relay *relay,
                           enum note_kind kind)
{
    const struct ar_qp *qp = transport->qp;

    return (struct note){
        .kind = kind,
        .path_mtu = qp->attr.path_mtu,
        .min_rnr_timer = qp->attr.min_rnr_timer,
        .max_dest_rd_atomic = qp->attr.max_dest_rd_atomic,
        .qpn = qp->number,
        .dest_qpn = qp->attr.dest_qp_num,
        .access = qp->attr.qp_access_flags,
        .epoch = relay->epoch,
        .psn = relay->loan_psn,
        .msn = relay->loan_msn,
        .identity = relay->identity,
        .xrcd_id = qp->xrcd_id,
        .address = qp->address,
    };
}

/* Returns 0 or an errno value: ECONNREFUSED if no process has the block. */
static int post(uint32_t block, const struct note *note, const struct ar_inbound *packets,
                size_t *count)
{
    const struct ar_addressee to = {PURPOSE, block, note, sizeof(*note)};

    return ar_handover_send(watch.fd, &to, packets, count);
}

static int tell(uint32_t block, struct note note, enum note_kind kind)
{
    size_t none = 0;

    note.kind = kind;
    return post(block, &note, NULL, &none);
}

/* All that this transport owes goes out before anybody else answers. */
static void give_up_turn(struct ar_transport *transport, struct ar_relay *relay, uint32_t borrower)
{
    while (transport->qp && !ar_answers_send(transport))
        continue;
    if (!transport->qp)
        return;
    ar_transport_flush(transport);
    transport->responder.is_ahead = false;
    relay->identity = relay->identity ?: ar_random() | 1;
    relay->epoch += !transport->qp->is_stand_in;
    relay->borrower = borrower;
    relay->loan_psn = transport->responder.expected_psn;
    relay->loan_msn = transport->responder.msn;
}

static void take_turn(struct ar_transport *transport, struct ar_relay *relay,
                      const struct note *note)
{
    relay->borrower = 0;
    relay->epoch = note->epoch;
    transport->responder.expected_psn = note->psn & AR_PSN_MASK;
    transport->responder.msn = note->msn;
    transport->responder.resynchronising = false;
}

size_t ar_relay_divert(struct ar_transport *transport, struct ar_relay *relay,
                       const struct ar_inbound *packets, size_t count)
{
    const struct ar_qp *qp = transport->qp;
    struct ar_packet packet;

    if (!relay->borrower) {
        if (ar_packet_parse(packets->data, packets->length, &packet) != AR_PARSED ||
            !(packet.traits & AR_HAS_XRCETH) ||
            !ar_transport_accepts(transport, &packet, packets->address))
            return 0;

        const uint32_t owner = ar_number_block(packet.srq_number);
        const int32_t ahead = ar_psn_distance(packet.psn, transport->responder.expected_psn);
        if (!owner || owner == ar_published.block)
            return 0;
        if (ahead < 0 && packet.traits & AR_PACKET_FETCH) {
            const struct note note = note_of(transport, relay, REPEAT);
            count = 1;
            post(owner, &note, packets, &count);
            return count;
        }
        if (ahead || transport->responder.message)
            return 0;
        ar_responder_greet(transport->qp);
        give_up_turn(transport, relay, qp->is_stand_in ? ar_number_block(qp->number) : owner);
        if (!transport->qp)
            return count;
    }

    const struct note note = note_of(transport, relay, qp->is_stand_in ? RETURN : LEND);
    if (post(relay->borrower, &note, packets, &count) == ECONNREFUSED && !qp->is_stand_in) {
        ar_explain("QP %#x: a request names an SRQ whose process is gone, or runs without --net",
                   qp->number);
        ar_answers_refuse(transport, relay->loan_psn, AR_INVALID_REQUEST);
    }
    return count;
}

static struct stand_in *find_stand_in(uint64_t identity)
{
    ar_list_for_each(struct stand_in, stand_in, &stand_ins, node) {
        if (stand_in->identity == identity)
            return stand_in;
    }
    return NULL;
}

static void dismiss(struct stand_in *stand_in)
{
    struct ar_qp *qp = stand_in->qp;
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    ar_qp_enter_error(qp);
    ar_xrc_deselect_srq(qp);
    ar_engine_remove(&qp->member);
    ar_engine_leave(engine);
    ar_list_remove(&stand_in->node);
    free(qp);
    free(stand_in);
}

static void adopt_attributes(struct ar_qp *qp, const struct note *note)
{
    qp->attr.min_rnr_timer = note->min_rnr_timer & AR_SYNDROME_VALUE;
    qp->attr.max_dest_rd_atomic = note->max_dest_rd_atomic;
    qp->attr.qp_access_flags = note->access;
    qp->address = note->address;
}

/* Inside the engine of its SRQs. */
static struct ar_qp *create_stand_in_qp(struct ar_engine *engine, const struct note *note)
{
    struct ar_qp *qp = ar_qp_allocate(IBV_QPT_XRC_RECV);

    if (!qp)
        return NULL;
    qp->is_stand_in = qp->established = true;
    qp->state = IBV_QPS_RTR;
    qp->number = note->qpn;
    qp->xrcd_id = note->xrcd_id;
    qp->attr.dest_qp_num = note->dest_qpn;
    qp->attr.path_mtu = ar_min(ar_max(note->path_mtu, IBV_MTU_256), IBV_MTU_4096);
    adopt_attributes(qp, note);
    if (ar_attachment_create(qp, ar_roce_carrier)) {
        free(qp);
        return NULL;
    }
    qp->attached_links = 1 << AR_LINK_ROCE;
    ar_attachment_of(qp)->relay.identity = note->identity;
    ar_engine_add(engine, &qp->member);
    return qp;
}

/* NULL unless the packet names an SRQ of this process, in the QP's domain. */
static struct stand_in *create_stand_in(const struct note *note, const struct ar_inbound *first)
{
    struct ar_packet packet;
    struct ar_engine *engine = ar_packet_parse(first->data, first->length, &packet) == AR_PARSED
                                   ? ar_engine_enter_number(packet.srq_number)
                                   : NULL;
    if (!engine)
        return NULL;

    const struct ar_srq *srq = ar_xrc_find_srq(engine, packet.srq_number);
    struct stand_in *stand_in =
        srq && srq->xrcd->id == note->xrcd_id ? malloc(sizeof(*stand_in)) : NULL;
    struct ar_qp *qp = stand_in ? create_stand_in_qp(engine, note) : NULL;
    ar_engine_leave(engine);
    if (!qp) {
        free(stand_in);
        return NULL;
    }
    *stand_in = (struct stand_in){.qp = qp, .identity = note->identity};
    ar_list_append(&stand_ins, &stand_in->node);
    ar_task_schedule(&inquiry, ar_now_ns() + INQUIRY_PERIOD_NS);
    return stand_in;
}

static void repeat(struct ar_attachment *attachment, const struct ar_handover *handover)
{
    const struct ar_inbound *inbound = handover->packets;
    struct ar_packet packet;

    if (!handover->label.count ||
        ar_packet_parse(inbound->data, inbound->length, &packet) != AR_PARSED)
        return;
    /* A tick answers, in the way that holds the attachment and paces long reads. */
    ar_answers_repeat(&attachment->transport, &packet);
    attachment->transport.responder.resume_ns = 1;
    ar_attachment_receive(attachment, NULL, 0, false);
}

static void serve_stand_in(struct note *note, const struct ar_handover *handover)
{
    struct stand_in *stand_in = find_stand_in(note->identity);

    if (!stand_in && note->kind == LEND && handover->label.count) {
        stand_in = create_stand_in(note, handover->packets);
        /* Only the packet at the loan's PSN is sure to be meant for this process. */
        if (!stand_in)
            tell(handover->label.block, *note,
                 ar_bth_psn(handover->packets->data) == note->psn ? DISOWN : RETURN);
    }
    if (stand_in && note->kind == DISMISS)
        dismiss(stand_in);
    if (!stand_in || note->kind == DISMISS)
        return;

    struct ar_engine *engine = ar_engine_enter(&stand_in->qp->member);
    struct ar_attachment *attachment = ar_attachment_of(stand_in->qp);
    if (attachment && note->kind == REPEAT) {
        repeat(attachment, handover);
    } else if (attachment) {
        adopt_attributes(stand_in->qp, note);
        if (attachment->relay.epoch != note->epoch)
            take_turn(&attachment->transport, &attachment->relay, note);
        ar_attachment_receive(attachment, handover->packets, handover->label.count, false);
    }
    note->verdict = stand_in->qp->refusal;

    const bool failed = !ar_attachment_of(stand_in->qp);
    ar_engine_leave(engine);
    if (failed)
        tell(ar_number_block(note->qpn), *note, FAIL);
}

static void serve_owner(const struct note *note, const struct ar_handover *handover)
{
    struct ar_qp *qp = ar_qp_enter_number(note->qpn);
    struct ar_engine *engine = qp ? ar_qp_engine(qp) : NULL;
    struct ar_attachment *attachment = qp ? ar_attachment_of(qp) : NULL;

    if (!attachment || attachment->relay.identity != note->identity) {
        tell(handover->label.block, *note, DISMISS);
    } else if (note->kind == REPEAT) {
        repeat(attachment, handover);
    } else if (note->kind == RETURN) {
        if (attachment->relay.borrower && attachment->relay.epoch == note->epoch)
            take_turn(&attachment->transport, &attachment->relay, note);
        ar_attachment_receive(attachment, handover->packets, handover->label.count, false);
    } else if (note->kind == DISOWN) {
        ar_explain("QP %#x: a request names an SRQ that is not in its XRC domain", qp->number);
        ar_answers_refuse(&attachment->transport, note->psn, AR_INVALID_REQUEST);
    } else if (note->kind == FAIL) {
        ar_responder_refuse(qp, note->verdict == AR_ACCESS_ERROR ? AR_ACCESS_ERROR
                                                                 : AR_INVALID_REQUEST);
    }
    if (engine)
        ar_engine_leave(engine);
}

static void read_notes(struct ar_watch *ready, uint32_t events)
{
    struct ar_handover *handover = ar_scratch_take();
    struct note note;

    (void)events;
    if (handover && ar_handover_receive(ready->fd, handover) && handover->is_sound) {
        memcpy(&note, handover->label.note, sizeof(note));
        if (ar_number_block(note.qpn) == ar_published.block)
            serve_owner(&note, handover);
        else if (note.kind <= REPEAT)
            serve_stand_in(&note, handover);
    }
    ar_scratch_return(handover);
}

/* A QP does not keep track of its stand-ins, and its process may die, so they ask. */
static void inquire(struct ar_task *task)
{
    ar_list_for_each(struct stand_in, stand_in, &stand_ins, node) {
        const struct note note = {.qpn = stand_in->qp->number, .identity = stand_in->identity};

        if (tell(ar_number_block(note.qpn), note, INQUIRE) == ECONNREFUSED)
            dismiss(stand_in);
    }
    if (!ar_list_empty(&stand_ins))
        ar_task_schedule(task, ar_now_ns() + INQUIRY_PERIOD_NS);
}

int ar_relay_start(void)
{
    if (watch.fd >= 0)
        return 0;
    inquiry.run = inquire;
    watch = (struct ar_watch){ar_handover_open(PURPOSE), read_notes};

    const int error = watch.fd < 0 ? errno : ar_progress_watch(&watch, EPOLLIN);
    return error ? ar_refuse(error, "cannot open the socket for XRC: %s", strerror(error)) : 0;
}

void ar_relay_forget(void)
{
    ar_sys_close(watch.fd);
    watch.fd = -1;
    ar_list_init(&stand_ins);
}
