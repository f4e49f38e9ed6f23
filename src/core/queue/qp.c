#include "core/queue/qp.h"

#include "base/clock.h"
#include "core/device/numbers.h"
#include "core/queue/paging.h"
#include "core/queue/srq.h"

struct ar_qp *ar_qp_enter_number(const struct ar_device *device, uint32_t number)
{
    struct ar_engine *engine = ar_engine_enter_number(device, number);
    struct ar_qp *qp = engine ? ar_qp_find(engine, number) : NULL;

    if (engine && !qp)
        ar_engine_leave(engine);
    return qp;
}

void ar_device_for_each_qp(const struct ar_device *device, ar_qp_visitor *visit, void *argument)
{
    if (!device->engine_count)
        return; /* and it may not have started */
    for (uint32_t slot = 0; slot < AR_NUMBER_SLOTS; slot++) {
        const uint32_t block = device->directory->blocks.at[slot / AR_BLOCK_NUMBERS];
        struct ar_qp *qp = block ? ar_qp_enter_number(device, block << AR_BLOCK_BITS | slot) : NULL;

        if (qp) {
            visit(qp, argument);
            ar_engine_leave(ar_qp_engine(qp));
        }
    }
}

void ar_engine_for_each_qp(struct ar_engine *engine, ar_qp_visitor *visit, void *argument)
{
    ar_list_for_each(struct ar_member, member, &engine->members, node) {
        if (!member->published_id)
            continue;
        const struct ar_number_record *record =
            ar_container_of(member->published_id, struct ar_number_record, engine_id);
        struct ar_qp *qp = ar_qp_find(engine, record->number);
        if (qp)
            visit(qp, argument);
    }
}

/* Returns the number whose record has the SRQ's indexes, or 0. */
static uint32_t show_srq(struct ar_srq *srq, const struct ar_qp *qp)
{
    struct ar_wake_record *wakes = qp->device->directory->wakes;

    if (!srq->shown_number && !srq->tags && qp->own_target.cq->place < AR_NO_BELL &&
        (srq->shown_number = ar_number_reserve(qp->device, srq)))
        ar_rq_show(&srq->rq, &wakes[ar_number_slot(srq->shown_number)].counts);
    srq->has_many_cqs |= qp->own_target.cq != srq->rq.first_cq;
    if (srq->shown_number)
        wakes[ar_number_slot(srq->shown_number)].has_many_cqs = srq->has_many_cqs;
    return srq->shown_number;
}

void ar_qp_publish_wake(struct ar_qp *qp)
{
    struct ar_wake_record *wake = &qp->device->directory->wakes[ar_number_slot(qp->number)];
    const uint32_t rq_number = qp->ibv.srq ? show_srq(ar_to_srq(qp->ibv.srq), qp) : qp->number;
    const uint16_t recv_cq = qp->own_target.cq ? qp->own_target.cq->place : AR_NO_CHANNEL;

    if (qp->send_cq->place == AR_NO_CHANNEL && recv_cq == AR_NO_CHANNEL)
        return;
    wake->send_cq = qp->send_cq->place;
    wake->recv_cq = recv_cq;
    wake->rq_number = rq_number;
    wake->has_many_cqs = false;
    ar_rq_show(&qp->own_rq, &wake->counts);
    ar_own_record(qp->device, qp->number)->has_channel = true;
}

/* A peer's direct access would not know that the transport cannot page for it. */
static bool pages_for_direct_access(const struct ar_qp *qp)
{
    return !qp->device->limits.odp_general ||
           (ar_qp_pages_for(qp, IBV_ODP_SUPPORT_WRITE) &&
            (qp->type == IBV_QPT_UC || ar_qp_pages_for(qp, IBV_ODP_SUPPORT_READ)));
}

void ar_qp_publish_access(const struct ar_qp *qp)
{
    const union ar_qp_params qp_params = {.rq_psn = qp->attr.rq_psn,
                                          .path_mtu = qp->attr.path_mtu,
                                          .max_dest_rd_atomic = qp->attr.max_dest_rd_atomic};
    union ar_qp_access qp_access = {0};

    if (ar_qp_is_shadow(qp))
        return;
    if (ar_qp_receives(qp) && !ar_port_is_down(qp->device)) {
        qp->device->directory->qp_params[ar_number_slot(qp->number)] = qp_params.word;
        qp_access.pd_id = qp->pd_id;
        qp_access.dest_qpn = qp->attr.dest_qp_num & AR_MULTICAST_QPN;
        qp_access.type = qp->type & 0xf;
        qp_access.access = ar_qp_remote_access(qp) >> 1 & 7;
        /* The first request in RTR must pass through the QP, to raise IBV_EVENT_COMM_EST. */
        qp_access.direct = qp->established && qp->link && qp->address.link == AR_LINK_LOCAL &&
                           (qp->type == IBV_QPT_RC || qp->type == IBV_QPT_UC) &&
                           pages_for_direct_access(qp);
    }
    if (ar_own_record(qp->device, qp->number)->has_channel)
        qp->device->directory->wakes[ar_number_slot(qp->number)].qkey = qp->attr.qkey;
    ar_own_record(qp->device, qp->number)->rnr_timer = qp->attr.min_rnr_timer;
    ar_own_record(qp->device, qp->number)->flush_access =
        qp->attr.qp_access_flags / AR_ACCESS_FLUSH_GLOBAL & 3;
    ar_own_record(qp->device, qp->number)->qp_access = qp_access.word;
}

struct ar_mcast_attachment *ar_qp_in_group(const struct ar_qp *qp, const union ibv_gid *group)
{
    ar_list_for_each(struct ar_mcast_attachment, attachment, &qp->groups, node)
        if (ar_gid_equal(&attachment->group, group))
            return attachment;
    return NULL;
}

uint32_t ar_qp_expected_psn(const struct ar_qp *qp)
{
    return qp->link && qp->link->expected_psn ? qp->link->expected_psn(qp) & AR_PSN_MASK
                                              : qp->attr.rq_psn;
}

const char *ar_qp_state_name(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return (size_t)state < ar_countof(names) ? names[state] : "an unknown state";
}

uint64_t ar_ack_timeout_ns(uint8_t timeout)
{
    return timeout ? UINT64_C(4096) << (timeout & 31) : AR_NEVER;
}

/* 0.01, 0.02, 0.03, 0.04, 0.06 ms and so on, and 655.36 for 0: ib_rvt_rnr_table in Linux. */
uint64_t ar_rnr_delay_ns(uint8_t code)
{
    const uint32_t step = code & 31 ? code & 31 : 32;

    if (step == 1)
        return 10 * AR_US;
    return (step % 2 ? 15 * AR_US : 10 * AR_US) << step / 2;
}
