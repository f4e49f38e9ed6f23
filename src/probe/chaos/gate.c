#include "probe/chaos/gate.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/device/polling.h"
#include "core/queue/responder.h"
#include "probe/chaos/dice.h"
#include "probe/chaos/garbage.h"
#include "probe/chaos/messages.h"

struct gate {
    struct ar_cq_gate operations; /* first, since the CQ's pointer to them is what is freed */
    struct ar_cq *cq;
    struct ar_heap waiting; /* by when they are due */
    struct ar_timer timer;
    uint64_t stream;
    uint64_t completions;
    _Atomic uint64_t armings;
    uint64_t last_due_ns; /* of all */
    _Atomic uint32_t openings;
};

struct late_entry {
    struct ar_heap_node node;
    struct ar_cqe entry;
    bool solicited;
    struct ibv_wc_tm_info info;
    struct ar_message_copy *message;
};

static _Atomic uint32_t openings;

static struct gate *gate_of(const struct ar_cq *cq)
{
    return ar_container_of(cq->gate, struct gate, operations);
}

static void publish(struct ar_cq *cq, struct late_entry *late)
{
    struct ibv_wc *wc = &late->entry.wc;

    if (late->message && !ar_chaos_finish_message(late->message)) {
        ar_explain("QP %#x: the buffer of receive %#" PRIx64 " was deregistered or unmapped before "
                   "its completion",
                   wc->qp_num, wc->wr_id);
        wc->status = IBV_WC_LOC_PROT_ERR;
    }

    struct ar_cqe *entry = ar_cq_reserve(cq);
    if (!entry)
        return;
    *entry = late->entry;
    ar_cq_publish(cq, late->solicited || wc->status, late->info);
}

static void publish_until(struct gate *gate, uint64_t now_ns)
{
    struct ar_heap_node *first;

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): ar_heap_remove() changes `first` */
    while ((first = gate->waiting.first) && first->key <= now_ns) {
        struct late_entry *late = ar_container_of(first, struct late_entry, node);

        ar_heap_remove(first);
        publish(gate->cq, late);
        free(late);
    }
    if (first)
        ar_timer_set(ar_engine_of(&gate->cq->member), &gate->timer, first->key);
    else
        ar_timer_cancel(&gate->timer);
}

static void publish_due(struct ar_timer *timer)
{
    publish_until(ar_container_of(timer, struct gate, timer), ar_now_ns());
}

static void open_gate(struct ar_cq *cq)
{
    publish_until(gate_of(cq), AR_NEVER);
}

/* Sometimes it joins those that wait already, which makes a burst. */
static uint64_t choose_time(const struct gate *gate, struct ar_choice_id id, uint64_t now_ns)
{
    const uint64_t delay_ns = ar_chaos_delay_ns(id);

    return delay_ns && (ar_chaos_roll(id) >> 60 & 3) == 0
               ? ar_max(now_ns + delay_ns, gate->last_due_ns)
               : now_ns + delay_ns;
}

static void take(struct ar_cq *cq, const struct ar_cqe *entry, bool solicited,
                 struct ibv_wc_tm_info info)
{
    struct gate *gate = gate_of(cq);
    struct late_entry taken = {.entry = *entry, .solicited = solicited, .info = info};
    struct ar_qp *qp = ar_qp_find(ar_engine_of(&cq->member), entry->wc.qp_num);
    struct ar_probed_qp *probed = qp && !qp->matcher ? ar_probed_qp_of(qp) : NULL;
    const struct ar_choice_id own = {gate->stream, AR_FOR_GARBAGE, gate->completions++};
    const uint64_t now_ns = ar_now_ns();
    uint64_t due_ns;

    if (qp)
        ar_responder_land(qp);
    if (probed) {
        struct ar_chaos_qp *chaos = &probed->chaos;
        const enum ar_purpose queue =
            entry->retired == &qp->sq.retired ? AR_FOR_SEND_COMPLETION : AR_FOR_RECEIVE_COMPLETION;

        if (queue == AR_FOR_RECEIVE_COMPLETION)
            taken.message = ar_chaos_claim_message(probed, &entry->wc);
        due_ns = choose_time(
            gate, (struct ar_choice_id){chaos->stream, queue, chaos->completions[queue]++}, now_ns);
        due_ns = chaos->last_due_ns[queue] = ar_max(due_ns, chaos->last_due_ns[queue]);
    } else {
        /* A flush, or one for an SRQ of XRC or of tags: these stay behind all others. */
        due_ns = ar_max(choose_time(gate, own, now_ns), gate->last_due_ns);
    }
    gate->last_due_ns = ar_max(gate->last_due_ns, due_ns);
    ar_chaos_spoil(&taken.entry.wc, qp, ar_chaos_roll(own));

    struct late_entry *late = malloc(sizeof(*late));
    if (late) {
        *late = taken;
        ar_heap_add(&gate->waiting, &late->node, due_ns);
    }
    publish_until(gate, late ? now_ns : AR_NEVER);
    if (!late)
        publish(cq, &taken);
}

bool ar_chaos_add_gate(struct ar_cq *cq)
{
    struct gate *gate = malloc(sizeof(*gate));

    if (!gate)
        return false;
    *gate = (struct gate){.operations = {take, open_gate},
                          .cq = cq,
                          .timer.fire = publish_due,
                          .stream = ar_chaos_new_stream(),
                          .openings = openings};
    cq->gate = &gate->operations;
    cq->has_gate = true;
    return true;
}

struct ar_choice_id ar_chaos_next_arming(struct ar_cq *cq)
{
    return (struct ar_choice_id){gate_of(cq)->stream, AR_FOR_EVENT, gate_of(cq)->armings++};
}

void ar_chaos_open_gates(void)
{
    openings++;
}

void ar_chaos_before_poll(struct ar_cq *cq)
{
    const uint32_t now = openings;
    struct ar_engine *engine = gate_of(cq)->openings == now ? NULL : ar_engine_enter(&cq->member);

    if (!engine)
        return;
    ar_engine_catch_up(engine);
    open_gate(cq);
    gate_of(cq)->openings = now;
    ar_engine_leave(engine);
}
