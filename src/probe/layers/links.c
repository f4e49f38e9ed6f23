#include "probe/layers/links.h"

#include <stdlib.h>

#include "core/queue/sq.h"
#include "probe/chaos/dice.h"
#include "probe/chaos/overtaking.h"
#include "probe/chaos/requests.h"
#include "probe/layers/posted.h"
#include "probe/requests.h"
#include "probe/strict/findings.h"
#include "probe/strict/hold.h"
#include "probe/strict/requests.h"

static const struct ar_link *below(const struct ar_qp *qp, enum ar_link_id link)
{
    return ar_probe_state_of(qp->device)->links_below[link];
}

static void resume(struct ar_timer *timer)
{
    ar_sq_transmit(ar_container_of(timer, struct ar_probed_qp, timer)->qp);
}

static struct ar_probed_qp *start_probing(struct ar_qp *qp)
{
    const size_t records = qp->device->observer ? (size_t)qp->sq.mask + 1 : 0;
    struct ar_probed_qp *probed = calloc(1, sizeof(*probed) + records * sizeof(*probed->requests));

    if (!probed)
        return NULL;
    probed->qp = qp;
    probed->unnoted = probed->unseen = probed->capture.unsent = qp->sq.next;
    probed->strict.unclocked = probed->strict.released_end = probed->strict.blocked_end =
        qp->sq.next;
    probed->timer.fire = resume;
    ar_request_faults_init(&probed->faults, qp);
    if (ar_chaos_is_on())
        ar_chaos_attach(probed);
    qp->object.layer_state = probed;
    return probed;
}

/* Whether --strict or --chaos keeps the request at sq.next from leaving yet. */
static bool is_kept_back(struct ar_probed_qp *probed)
{
    struct ar_qp *qp = probed->qp;

    ar_probe_note_posted(probed);

    const uint64_t held_ns = ar_strict_hold_until(probed);
    const uint64_t until_ns = held_ns ?: ar_chaos_late_until(probed);
    if (until_ns)
        ar_timer_set(ar_qp_engine(qp), &probed->timer, until_ns);
    if (until_ns && !held_ns)
        ar_strict_hold_end(probed);
    return until_ns;
}

static enum ar_send_result check_and_send(struct ar_probed_qp *probed, enum ar_link_id link,
                                          struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = probed->qp;
    const uint32_t index = qp->sq.next;
    /* A request comes here again if the link was blocked or retransmits. Count it only once. */
    const bool is_new = !ar_position_before(index, probed->unseen);

    if (is_new) {
        /* Not sooner, since a QP in RTR has no sq_psn yet. */
        if (!probed->has_sent)
            probed->capture.request_psn = probed->capture.response_psn = qp->attr.sq_psn;
        probed->has_sent = true;
        probed->unseen = index + 1;
        ar_request_faults_apply(probed, wqe);
        if (ar_strict_is_on() && !ar_strict_check_request(probed, wqe, buffer))
            ar_request_faults_fail(probed, IBV_WC_LOC_PROT_ERR);
    }
    /* The local link sends again only what was refused. On a wire, the ACK may be what was lost. */
    if (ar_strict_is_on() &&
        (is_new || (link == AR_LINK_LOCAL && probed->strict.blocked_end != index + 1)))
        ar_strict_check_buffer(probed, wqe, buffer);

    const enum ar_send_result result = ar_request_faults_send(probed, link, wqe, buffer);
    probed->strict.blocked_end = result == AR_SEND_BLOCKED ? index + 1 : index;
    if (result > AR_SEND_IN_FLIGHT || index + 1 == qp->sq.posted)
        ar_strict_hold_end(probed);
    return result;
}

static enum ar_send_result send_request(struct ar_qp *qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer)
{
    const enum ar_link_id link = qp->link ? qp->address.link : wqe->address.link;
    struct ar_probed_qp *probed = ar_probed_qp_of(qp) ?: start_probing(qp);
    enum ar_send_result result;

    if (!probed)
        return below(qp, link)->send(qp, wqe, buffer);
    if (qp->device->observer && is_kept_back(probed))
        return AR_SEND_BLOCKED;
    if (ar_chaos_is_on() && !ar_overtaking_admits(probed, wqe, &result)) {
        ar_strict_hold_end(probed);
        return result;
    }
    return check_and_send(probed, link, wqe, buffer);
}

static void stop_probing(struct ar_qp *qp)
{
    struct ar_probed_qp *probed = ar_probed_qp_of(qp);

    if (!probed)
        return;
    if (ar_chaos_is_on())
        ar_chaos_detach(probed);
    ar_strict_hold_end(probed);
    ar_timer_cancel(&probed->timer);
    ar_timer_cancel(&probed->faults.timer);
    free(probed->faults.held);
    free(probed);
    qp->object.layer_state = NULL;
}

/* --chaos needs its state for the first message, which may come before any request. */
static int attach(struct ar_qp *qp, enum ar_link_id link)
{
    if (qp->device->observer && !ar_probed_qp_of(qp) && !start_probing(qp))
        return ENOMEM;

    const int error = below(qp, link)->attach(qp);
    if (error)
        stop_probing(qp);
    return error;
}

#define OPERATIONS(name, link)                  \
    static int attach_##name(struct ar_qp *qp)  \
    {                                           \
        return attach(qp, link);                \
    }                                           \
    static void detach_##name(struct ar_qp *qp) \
    {                                           \
        stop_probing(qp);                       \
        below(qp, link)->detach(qp);            \
    }

OPERATIONS(local, AR_LINK_LOCAL)
OPERATIONS(roce, AR_LINK_ROCE)

/* Runs before the program sees the completion, so a read's data is still in its buffer. */
static void capture_completion(struct ar_qp *qp, const struct ar_wqe *wqe,
                               enum ibv_wc_status status)
{
    struct ar_probed_qp *probed = ar_probed_qp_of(qp);

    /* The file has a read that --chaos repeats only once. */
    if (probed && probed->chaos.overtaking.phase < AR_OVERTAKING_REPEATED)
        ar_capture_completion(&probed->capture, qp, wqe, status);
}

void ar_probe_stack_links(struct ar_device *device)
{
    struct ar_probe_state *state = ar_probe_state_of(device);

    for (enum ar_link_id id = 0; id < AR_LINK_COUNT; id++) {
        struct ar_link *layer = &state->links[id];

        if (state->links_below[id] || !(state->links_below[id] = ar_device_link(device, id)))
            continue;
        *layer = *state->links_below[id];
        layer->send = send_request;
        layer->path = NULL;
        layer->attach = id == AR_LINK_LOCAL ? attach_local : attach_roce;
        layer->detach = id == AR_LINK_LOCAL ? detach_local : detach_roce;
        if (id == AR_LINK_LOCAL && state->captures)
            layer->completed = capture_completion;
        if (ar_chaos_is_on())
            layer->release_held = ar_overtaking_release_held;
        ar_device_stack_link(device, id, layer);
    }
}
