#include "core/queue/cq.h"

#include "base/clock.h"
#include "core/queue/channel.h"

static void drop_oldest(struct ar_cq *cq)
{
    struct ibv_wc dropped;

    ar_guard_lock_second(&cq->guard);
    if (cq->pushed - cq->polled == cq->capacity)
        ar_cq_take(cq, &dropped);
    ar_guard_unlock_second(&cq->guard);
}

void ar_cq_overrun(struct ar_cq *cq)
{
    cq->end = cq->pushed;
    cq->has_overrun = true;
    if (cq->capacity) {
        ar_explain("a CQ of %u entries has overrun: its QPs go to the error state", cq->capacity);
        cq->capacity = 0;
        ar_event_queue_push(&cq->object.context->events, &cq->async_events,
                            (struct ibv_async_event){{.cq = &cq->ibv}, IBV_EVENT_CQ_ERR});
    }
    ar_timer_set(ar_engine_of(&cq->member), &cq->overrun_timer, 0);
}

bool ar_cq_make_room(struct ar_cq *cq)
{
    if (cq->ignore_overrun && cq->pushed - cq->polled == cq->capacity)
        drop_oldest(cq);

    const uint32_t polled = cq->polled;
    if (cq->pushed - polled < cq->capacity) {
        cq->end = polled + cq->capacity;
        return true;
    }
    ar_cq_overrun(cq);
    return false;
}

void ar_cq_purge(struct ar_cq *cq, uint32_t qpn, const struct ar_retired *retired)
{
    if (cq->has_gate)
        cq->gate->open(cq);
    ar_guard_lock_second(&cq->guard);

    const uint32_t notified_end = cq->notified_end;
    const uint32_t solicited_end = cq->solicited_end;
    uint32_t kept = cq->polled;
    for (uint32_t at = kept; at != cq->pushed; at++) {
        const struct ar_cqe *entry = &cq->entries[at & cq->mask];

        if (qpn ? entry->wc.qp_num == qpn : entry->retired == retired) {
            ar_retire(entry->retired, entry->slots);
            cq->notified_end -= notified_end - at - 1 < cq->pushed - at;
            cq->solicited_end -= solicited_end - at - 1 < cq->pushed - at;
            continue;
        }
        if (cq->extras)
            cq->extras[kept & cq->mask] = cq->extras[at & cq->mask];
        cq->entries[kept++ & cq->mask] = *entry;
    }
    cq->pushed = cq->end = kept;
    ar_guard_unlock_second(&cq->guard);
}

void ar_cq_publish(struct ar_cq *cq, bool solicited, struct ibv_wc_tm_info info)
{
    if (cq->extras)
        cq->extras[cq->pushed & cq->mask] = (struct ar_cqe_extra){
            ar_now_ns(), cq->has_wall_clock ? ar_clock_ns(CLOCK_REALTIME) : 0, info};
    ar_add_release(&cq->pushed, 1);
    if (solicited)
        cq->solicited_end = cq->pushed;
    if (cq->arming)
        ar_cq_notify(cq, solicited);
}

void ar_cq_commit_tagged(struct ar_cq *cq, bool solicited, struct ibv_wc_tm_info info)
{
    if (ar_unlikely(cq->has_gate))
        cq->gate->take(cq, &cq->entries[cq->pushed & cq->mask], solicited, info);
    else
        ar_cq_publish(cq, solicited, info);
}

void ar_cq_commit_special(struct ar_cq *cq, bool solicited)
{
    ar_cq_commit_tagged(cq, solicited, (struct ibv_wc_tm_info){0});
}
