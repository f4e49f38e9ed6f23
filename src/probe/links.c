#include "probe/links.h"

#include <stdlib.h>

#include "probe/requests.h"

static const struct ar_link *below(const struct ar_qp *qp, enum ar_link_id link)
{
    return ar_probe_state_of(qp->device)->links_below[link];
}

static struct ar_probed_qp *start_probing(struct ar_qp *qp)
{
    struct ar_probed_qp *probed = calloc(1, sizeof(*probed));

    if (!probed)
        return NULL;
    probed->qp = qp;
    probed->unseen = probed->capture.unsent = qp->sq.next;
    ar_request_faults_init(&probed->faults, qp);
    probed->capture.request_psn = probed->capture.response_psn = qp->attr.sq_psn;
    qp->object.layer_state = probed;
    return probed;
}

static enum ar_send_result send_request(struct ar_qp *qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer)
{
    const enum ar_link_id link = qp->link ? qp->address.link : wqe->address.link;
    struct ar_probed_qp *probed = ar_probed_qp_of(qp) ?: start_probing(qp);

    if (!probed)
        return below(qp, link)->send(qp, wqe, buffer);
    /* A request comes here again if the link was blocked or retransmits. Count it only once. */
    if ((int32_t)(qp->sq.next - probed->unseen) >= 0) {
        probed->unseen = qp->sq.next + 1;
        ar_request_faults_apply(probed, wqe);
        if (ar_probe_of(qp->device)->strict_checks &&
            !ar_strict_request(&probed->strict, qp, wqe, buffer))
            ar_request_faults_fail(probed, IBV_WC_LOC_PROT_ERR);
    }
    return ar_request_faults_send(probed, link, wqe, buffer);
}

static void detach(struct ar_qp *qp, enum ar_link_id link)
{
    struct ar_probed_qp *probed = ar_probed_qp_of(qp);

    if (probed) {
        ar_timer_cancel(&probed->faults.timer);
        free(probed->faults.held);
    }
    free(probed);
    qp->object.layer_state = NULL;
    below(qp, link)->detach(qp);
}

static void detach_local(struct ar_qp *qp)
{
    detach(qp, AR_LINK_LOCAL);
}

static void detach_roce(struct ar_qp *qp)
{
    detach(qp, AR_LINK_ROCE);
}

/* Runs before the program sees the completion, so a read's data is still in its buffer. */
static void capture_completion(struct ar_qp *qp, const struct ar_wqe *wqe,
                               enum ibv_wc_status status)
{
    if (ar_probed_qp_of(qp))
        ar_capture_completion(&ar_probed_qp_of(qp)->capture, qp, wqe, status);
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
        layer->detach = id == AR_LINK_LOCAL ? detach_local : detach_roce;
        if (id == AR_LINK_LOCAL && state->captures)
            layer->completed = capture_completion;
        ar_device_stack_link(device, id, layer);
    }
}
