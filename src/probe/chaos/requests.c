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

/* Whether the target's bytes are still needed as they are, by this QP or by the read itself. */
static bool is_target_needed(const struct ar_qp *qp, uint32_t index, const struct ar_buffer *target)
{
    const struct ar_wqe *read = ar_sq_at(&qp->sq, index);
    const uint32_t first = qp->sq.completed - qp->sq.held;
    struct ar_buffer source;
    struct ar_mkey region;

    if (index - first > SOURCES_COMPARED)
        return true;
    for (uint32_t at = first; at != index; at++) {
        const struct ar_wqe *earlier = ar_sq_at(&qp->sq, at);

        if (!(ar_wqe_traits(earlier) & AR_OP_RD_ATOMIC) &&
            ar_probed_resolve(qp, earlier, &source) && ar_buffers_overlap(&source, target))
            return true;
    }
    if (!ar_key_read_own(qp->device, read->rkey, &region))
        return false;
    ar_buffer_set(&source,
                  ar_span_of(0, region.va + (read->remote_address - region.iova), read->length));
    return ar_buffers_overlap(&source, target);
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
