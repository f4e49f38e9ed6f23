#include "probe/chaos/requests.h"

#include "probe/chaos/dice.h"
#include "probe/chaos/messages.h"
#include "probe/chaos/overtaking.h"
#include "probe/chaos/poison.h"
#include "probe/chaos/relaxed.h"

enum {
    SOURCES_COMPARED = 128, /* behind more unfinished requests, a target gets no poison */
    MOST_OVERTAKEN_BYTES = 4 << 20,
};

/* How long others may pass a read: the peer must have time to act on them. */
#define LEAST_OVERTAKING_NS (200 * AR_US)
#define OVERTAKING_RANGE_NS (2 * AR_MS)

void ar_chaos_attach(struct ar_probed_qp *probed)
{
    probed->chaos.stream = ar_chaos_new_stream();
    ar_list_init(&probed->chaos.messages);
    ar_list_init(&probed->chaos.writes_unlanded);
    ar_overtaking_init(probed);
}

static void open_gate(struct ar_cq *cq)
{
    if (cq)
        cq->gate->open(cq);
}

void ar_chaos_detach(struct ar_probed_qp *probed)
{
    ar_chaos_land_writes(probed->qp);
    ar_chaos_end_messages(probed);
    ar_overtaking_end(probed);
    open_gate(probed->qp->send_cq);
    open_gate(probed->qp->own_target.cq);
}

/* Whether a request to this very process reaches the target's bytes. */
static bool is_aimed_at(const struct ar_qp *qp, const struct ar_wqe *wqe,
                        const struct ar_buffer *target)
{
    struct ar_buffer remote;
    struct ar_mkey region;

    ar_for_each_device(device) {
        if (!device->started || (ar_wqe_traits(wqe) & (AR_OP_SENDS | AR_OP_LOCAL)) ||
            !ar_device_has_block(device, ar_number_block(qp->attr.dest_qp_num)) ||
            !ar_key_read_own(device, wqe->rkey, &region))
            continue;
        ar_buffer_set(&remote,
                      ar_span_of(0, region.va + (wqe->remote_address - region.iova), wqe->length));
        return ar_buffers_overlap(&remote, target);
    }
    return false;
}

/*
 * Whether the target's bytes may still be needed as they are. A fence says so, even of memory that
 * the peer shares.
 */
static bool is_target_needed(const struct ar_qp *qp, uint32_t index, const struct ar_buffer *target)
{
    const uint32_t first = qp->sq.completed - qp->sq.held;
    struct ar_buffer source;

    if (index - first > SOURCES_COMPARED)
        return true;
    for (uint32_t at = first; at != index + 1; at++) {
        const struct ar_wqe *wqe = ar_sq_at(&qp->sq, at);

        if ((at != first && (wqe->flags & IBV_SEND_FENCE)) || is_aimed_at(qp, wqe, target) ||
            (!(ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC) && ar_probed_resolve(qp, wqe, &source) &&
             ar_buffers_overlap(&source, target)))
            return true;
    }
    return false;
}

void ar_chaos_note_request(struct ar_probed_qp *probed, uint32_t index)
{
    const struct ar_qp *qp = probed->qp;
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, index);
    struct ar_probed_request *request = ar_probed_request_at(probed, index);
    const struct ar_choice_id id = {probed->chaos.stream, AR_FOR_REQUEST, probed->chaos.requests++};
    const uint64_t delay_ns = ar_chaos_delay_ns(id);
    struct ar_buffer target;

    request->late_until_ns = delay_ns ? ar_now_ns() + delay_ns : 0;
    if (!(ar_wqe_traits(wqe) & AR_OP_RD_ATOMIC) || !ar_chaos_is_rough(id) ||
        !ar_probed_resolve(qp, wqe, &target) || is_target_needed(qp, index, &target))
        return;
    ar_chaos_poison(&target, wqe->length);

    const uint64_t roll =
        ar_chaos_roll((struct ar_choice_id){id.stream, AR_FOR_OVERTAKING, id.number});
    if (wqe->length <= MOST_OVERTAKEN_BYTES && roll % 4 == 0)
        request->overtaken_for_ns = LEAST_OVERTAKING_NS + (roll >> 16) % OVERTAKING_RANGE_NS;
}

uint64_t ar_chaos_late_until(struct ar_probed_qp *probed)
{
    struct ar_probed_request *request = ar_probed_request_at(probed, probed->qp->sq.next);

    if (request->late_until_ns && ar_now_ns() >= request->late_until_ns)
        request->late_until_ns = 0;
    return request->late_until_ns;
}
