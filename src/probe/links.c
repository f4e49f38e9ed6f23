#include "probe/links.h"

#include <stdlib.h>

#include "probe/probe.h"
#include "probe/walk.h"

static struct ar_link real[AR_LINK_COUNT];

enum ar_send_result ar_links_pass(struct ar_probed_qp *probed, enum ar_link_id link,
                                  struct ar_wqe *wqe, const struct ar_buffer *buffer)
{
    const bool captured = link == AR_LINK_LOCAL && ar_capture_is_on();

    if (captured)
        ar_capture_request(&probed->capture, probed->qp, wqe, buffer);
    const enum ar_send_result result = real[link].send(probed->qp, wqe, buffer);
    if (captured && result == AR_SEND_COMPLETE)
        ar_capture_responses(&probed->capture, probed->qp, probed->qp->sq.next + 1);
    return result;
}

static struct ar_probed_qp *adopt(struct ar_qp *qp)
{
    struct ar_probed_qp *probed = calloc(1, sizeof(*probed));

    if (!probed)
        return NULL;
    probed->qp = qp;
    probed->unseen = qp->sq.next;
    ar_request_faults_init(&probed->faults, qp);
    ar_capture_qp_init(&probed->capture, qp);
    qp->probed = probed;
    return probed;
}

static enum ar_send_result send_request(struct ar_qp *qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer)
{
    const enum ar_link_id link = qp->link ? qp->address.link : wqe->address.link;
    struct ar_probed_qp *probed = qp->probed ? qp->probed : adopt(qp);

    if (!probed)
        return real[link].send(qp, wqe, buffer);
    /* A link that was blocked, or that goes back, is offered the same request again. */
    if ((int32_t)(qp->sq.next - probed->unseen) >= 0) {
        probed->unseen = qp->sq.next + 1;
        ar_request_faults_judge(probed, wqe);
        if (ar_strict_is_on() && !ar_strict_request(&probed->strict, qp, wqe, buffer))
            ar_request_faults_doom(probed, IBV_WC_LOC_PROT_ERR);
    }
    return ar_request_faults_send(probed, link, wqe, buffer);
}

static void release(struct ar_qp *qp)
{
    struct ar_probed_qp *probed = qp->probed;

    if (!probed)
        return;
    if (qp->link == ar_links[AR_LINK_LOCAL] && ar_capture_is_on())
        ar_capture_ending(&probed->capture, qp);
    ar_request_faults_end(&probed->faults);
    qp->probed = NULL;
    free(probed);
}

static void detach_local(struct ar_qp *qp)
{
    release(qp);
    real[AR_LINK_LOCAL].detach(qp);
}

static void detach_roce(struct ar_qp *qp)
{
    release(qp);
    real[AR_LINK_ROCE].detach(qp);
}

static void capture_responses(struct ar_qp *qp, void *argument)
{
    (void)argument;
    if (qp->probed && qp->link == ar_links[AR_LINK_LOCAL])
        ar_capture_responses(&qp->probed->capture, qp, qp->sq.completed);
}

/* The program has not seen the completions yet, so what was read is still in its buffers. */
static bool serve_local(struct ar_engine *engine)
{
    const uint64_t before = ar_load_relaxed(&engine->counters[AR_COUNT_SENT_REQUESTS]);
    const bool worked = real[AR_LINK_LOCAL].serve(engine);

    if (ar_load_relaxed(&engine->counters[AR_COUNT_SENT_REQUESTS]) != before)
        ar_walk_engine_qps(engine, capture_responses, NULL);
    return worked;
}

void ar_links_register(void)
{
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++) {
        if (!ar_links[link])
            continue;
        real[link] = *ar_links[link];
        ar_links_edit(link)->detach = link == AR_LINK_LOCAL ? detach_local : detach_roce;
    }
    if (ar_capture_is_on())
        ar_links_edit(AR_LINK_LOCAL)->serve = serve_local;
}

void ar_links_intercept(void)
{
    for (enum ar_link_id link = 0; link < AR_LINK_COUNT; link++)
        if (ar_links[link] && ar_links[link]->send != send_request) {
            ar_probe_swap(ar_links_edit(link)->at_once, NULL);
            ar_probe_swap(ar_links_edit(link)->send, send_request);
        }
}
