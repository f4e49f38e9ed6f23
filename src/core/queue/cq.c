#include "core/queue/cq.h"

#include "base/clock.h"

void ar_cq_stamp(struct ar_cq *cq)
{
    cq->extras[cq->pushed & cq->mask] = (struct ar_cqe_extra){.timestamp_ns = ar_now_ns()};
}

struct ar_cqe *ar_cq_overrun(struct ar_cq *cq)
{
    if (cq->ignore_overrun) {
        const struct ar_cqe *oldest = &cq->entries[cq->polled++ & cq->mask];

        *oldest->retired += oldest->slots;
        return &cq->entries[cq->pushed & cq->mask];
    }
    if (cq->capacity) {
        ar_explain("a CQ of %u entries has overrun: its QPs go to the error state", cq->capacity);
        cq->capacity = 0;
        ar_event_queue_push(&cq->object.context->events, &cq->async_events,
                            (struct ibv_async_event){{.cq = &cq->ibv}, IBV_EVENT_CQ_ERR});
    }
    ar_timer_set(ar_engine_of(&cq->member), &cq->overrun_timer, 0);
    return NULL;
}

void ar_cq_purge(struct ar_cq *cq, uint32_t qpn, const uint32_t *retired)
{
    uint32_t kept = cq->polled;

    for (uint32_t at = cq->polled; at != cq->pushed; at++) {
        const struct ar_cqe *entry = &cq->entries[at & cq->mask];

        if (qpn ? entry->wc.qp_num == qpn : entry->retired == retired) {
            *entry->retired += entry->slots;
            continue;
        }
        if (cq->extras)
            cq->extras[kept & cq->mask] = cq->extras[at & cq->mask];
        cq->entries[kept++ & cq->mask] = *entry;
    }
    cq->pushed = kept;
}

void ar_cq_disarm(struct ar_cq *cq)
{
    ar_engine_of(&cq->member)->armed_cqs -= cq->arming != AR_UNARMED;
    cq->arming = AR_UNARMED;
    cq->moderated_count = 0;
    ar_timer_cancel(&cq->moderation_timer);
}

static void fire(struct ar_cq *cq)
{
    ar_cq_disarm(cq);
    ar_event_queue_push(&ar_to_comp_channel(cq->ibv.channel)->events, &cq->completion_events,
                        (struct ibv_async_event){.element.cq = &cq->ibv});
}

void ar_cq_end_moderation(struct ar_timer *timer)
{
    fire(ar_container_of(timer, struct ar_cq, moderation_timer));
}

void ar_cq_notify(struct ar_cq *cq, bool solicited)
{
    if (cq->arming == AR_ARMED_SOLICITED && !solicited)
        return;
    if (++cq->moderated_count >= cq->moderation.cq_count || !cq->moderation.cq_period)
        fire(cq);
    else if (cq->moderated_count == 1)
        ar_timer_set(ar_engine_of(&cq->member), &cq->moderation_timer,
                     ar_now_ns() + cq->moderation.cq_period * AR_US);
}

void ar_cq_commit_tagged(struct ar_cq *cq, bool solicited, struct ibv_wc_tm_info info)
{
    if (cq->extras)
        cq->extras[cq->pushed & cq->mask] = (struct ar_cqe_extra){ar_now_ns(), info};
    cq->pushed++;
    if (cq->arming)
        ar_cq_notify(cq, solicited);
}
