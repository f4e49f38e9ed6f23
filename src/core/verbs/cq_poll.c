#include "core/verbs/cq_poll.h"

#include "core/device/idle.h"
#include "core/device/polling.h"
#include "core/queue/cq.h"

AR_INLINE bool is_empty(const struct ar_cq *cq)
{
    return ar_load_relaxed(&cq->polled) == ar_load_relaxed(&cq->pushed);
}

/* Has the engine take in what has arrived. */
AR_INLINE void look(const struct ar_cq *cq)
{
    struct ar_engine *engine = ar_load_acquire(&cq->member.engine);

    /* A merge clears the bias, so an engine that still favours us is still the CQ's. */
    if (ar_likely(ar_guard_try_bias(&engine->guard))) {
        ar_engine_poll(engine);
        ar_guard_leave_bias();
    } else if (!ar_object_inherited(&cq->object)) {
        ar_engine_poll_from_outside(engine);
    }
}

/*
 * After a look that found nothing: tries the network, and now and then lets others run. A peer may
 * meanwhile finish and disconnect, and a program that saw the disconnection before its last
 * completion would drop the completion. So it then looks again.
 */
AR_INLINE bool looks_further(const struct ar_cq *cq)
{
    struct ar_device *device = ar_device_of(cq->ibv.context);

    if (ar_poll_network(device) && !is_empty(cq))
        return true;
    if (!ar_note_empty_poll())
        return false;
    ar_poll_network(device);
    look(cq);
    return !is_empty(cq);
}

/* As the CQ's only consumer. */
AR_INLINE int take_some(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    /* Pairs with ar_cq_commit(). Read once, since each read takes the line from the engine. */
    const int ready = (int)(ar_load_acquire(&cq->pushed) - ar_load_stable(&cq->polled));
    const int taken = ready < count ? ready : count;

    if (ar_unlikely(taken <= 0))
        return 0;
    ar_note_successful_poll();
    for (int left = taken; left; left--)
        ar_cq_take(cq, wc++);
    return taken;
}

AR_NOINLINE static int take_locked(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    if (ar_object_inherited(&cq->object))
        return -ar_refuse_inherited();
    ar_guard_lock(&cq->guard);
    const int taken = take_some(cq, count, wc);
    ar_guard_unlock(&cq->guard);
    return taken;
}

/* False if it needs take_locked(). */
AR_INLINE bool take_unlocked(struct ar_cq *cq, int count, struct ibv_wc *wc, int *taken)
{
    if (cq->is_unguarded && ar_likely(!ar_object_inherited(&cq->object))) {
        *taken = take_some(cq, count, wc);
        return true;
    }
    if (ar_unlikely(!ar_guard_try_bias(&cq->guard)))
        return false;
    *taken = take_some(cq, count, wc);
    ar_guard_leave_bias();
    return true;
}

/* After a look. */
AR_NOINLINE static int poll_further(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    int taken;

    if (ar_unlikely(ar_object_inherited(&cq->object)))
        return -ar_refuse_inherited();
    if (is_empty(cq) && !looks_further(cq))
        return 0;
    return take_unlocked(cq, count, wc, &taken) ? taken : take_locked(cq, count, wc);
}

AR_NOINLINE static int poll_without_sink(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    look(cq);
    return poll_further(cq, count, wc);
}

/* What went into the sink would have been in an adapter's CQ, beside what is there. */
AR_NOINLINE static int end_poll_near_overrun(struct ar_cq *cq)
{
    const int sunk = cq->sunk;

    cq->end = cq->polled + cq->capacity;
    if ((cq->has_overrun || cq->end - cq->pushed < (uint32_t)sunk) && !cq->ignore_overrun)
        ar_cq_overrun(cq);
    ar_guard_leave_bias();
    ar_note_successful_poll();
    return sunk;
}

AR_NOINLINE static int poll_empty(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    struct ar_engine *engine = ar_load_acquire(&cq->member.engine);

    /* With the bias, nobody else can have pushed an entry since we found the CQ empty. */
    if (ar_unlikely(!ar_guard_try_bias(&engine->guard)))
        return poll_without_sink(cq, count, wc);
    cq->sink = wc;
    cq->sunk = 0;
    if (ar_likely(!cq->is_special))
        cq->sink_size = count;
    ar_engine_poll(engine);
    cq->sink_size = 0;

    const int sunk = cq->sunk;
    if (!sunk) {
        wc = cq->sink;
        ar_guard_leave_bias();
        return poll_further(cq, count, wc);
    }
    if (ar_unlikely(cq->end - ar_load_stable(&cq->pushed) < (uint32_t)sunk))
        return end_poll_near_overrun(cq);
    ar_guard_leave_bias();
    ar_note_successful_poll();
    return sunk;
}

/*
 * A receiver whose polls are never empty would leave every message to the progress thread, and its
 * sender would keep waking that. A look counts as a poll, and ends this.
 */
AR_INLINE bool is_being_served(const struct ar_cq *cq, const struct ibv_wc *wc)
{
    return (wc->opcode & IBV_WC_RECV) &&
           ar_unlikely(!ar_load_relaxed(&ar_load_acquire(&cq->member.engine)->polling));
}

AR_NOINLINE static int look_and_return(const struct ar_cq *cq, int result)
{
    look(cq);
    return result;
}

AR_INLINE int end_filled_poll(const struct ar_cq *cq, int taken, const struct ibv_wc *wc)
{
    return taken > 0 && is_being_served(cq, wc) ? look_and_return(cq, taken) : taken;
}

AR_NOINLINE static int poll_filled_locked(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    return end_filled_poll(cq, take_locked(cq, count, wc), wc);
}

AR_NOINLINE static int poll_filled(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    int taken;

    return take_unlocked(cq, count, wc, &taken) ? end_filled_poll(cq, taken, wc)
                                                : poll_filled_locked(cq, count, wc);
}

int ar_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
    struct ar_cq *cq = ar_to_cq(ibv);

    return is_empty(cq) ? poll_empty(cq, count, wc) : poll_filled(cq, count, wc);
}

static struct ar_cq *from_ex(struct ibv_cq_ex *cq)
{
    return (struct ar_cq *)cq;
}

AR_INLINE int take_current(struct ar_cq *cq)
{
    const uint32_t polled = ar_load_stable(&cq->polled);

    if (polled == ar_load_acquire(&cq->pushed))
        return ENOENT;
    if (ar_unlikely(cq->extras))
        cq->current_extra = cq->extras[polled & cq->mask];
    ar_cq_take(cq, &cq->current);
    cq->ex.status = cq->current.status;
    cq->ex.wr_id = cq->current.wr_id;
    return 0;
}

/* EBUSY during another thread's batch. No guard is held between calls, since programs post there.
 */
AR_INLINE int advance(struct ar_cq *cq)
{
    if (ar_unlikely(ar_object_inherited(&cq->object)))
        return ar_refuse_inherited();
    if (cq->is_unguarded)
        return take_current(cq);
    ar_guard_enter(&cq->guard);

    const struct ar_guard_thread *owner = ar_load_acquire(&cq->batch_owner);
    const int result = ar_unlikely(owner && owner != ar_guard_self) ? EBUSY : take_current(cq);
    if (!result)
        ar_store_relaxed(&cq->batch_owner, ar_guard_self);
    ar_guard_leave(&cq->guard);
    return result;
}

int ar_start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    struct ar_cq *cq = from_ex(ex);
    const bool was_empty = is_empty(cq);
    int result;

    if (ar_unlikely(attr && attr->comp_mask))
        return EINVAL;
    if (was_empty) {
        look(cq);
        if (is_empty(cq) && !ar_object_inherited(&cq->object) && !looks_further(cq))
            return ENOENT;
    }
    for (uint32_t round = 0; (result = advance(cq)) == EBUSY;)
        ar_backoff(&round);
    if (result)
        return result;
    ar_note_successful_poll();
    return !was_empty && is_being_served(cq, &cq->current) ? look_and_return(cq, 0) : 0;
}

int ar_next_poll(struct ibv_cq_ex *ex)
{
    return advance(from_ex(ex));
}

static void end_poll(struct ibv_cq_ex *ex)
{
    struct ar_cq *cq = from_ex(ex);

    if (ar_load_relaxed(&cq->batch_owner) == ar_guard_self)
        ar_store_release(&cq->batch_owner, NULL);
}

#define READER(type, field)                        \
    static type read_##field(struct ibv_cq_ex *cq) \
    {                                              \
        return from_ex(cq)->current.field;         \
    }

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned int, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_timestamp(struct ibv_cq_ex *cq)
{
    return from_ex(cq)->current_extra.timestamp_ns;
}

static uint64_t read_wallclock(struct ibv_cq_ex *cq)
{
    return from_ex(cq)->current_extra.wall_clock_ns;
}

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
    *info = from_ex(cq)->current_extra.tag_info;
}

void ar_cq_install_readers(struct ibv_cq_ex *cq)
{
    cq->end_poll = end_poll;
    cq->read_opcode = read_opcode;
    cq->read_vendor_err = read_vendor_err;
    cq->read_byte_len = read_byte_len;
    cq->read_imm_data = read_imm_data;
    cq->read_qp_num = read_qp_num;
    cq->read_src_qp = read_src_qp;
    cq->read_wc_flags = read_wc_flags;
    cq->read_slid = read_slid;
    cq->read_sl = read_sl;
    cq->read_dlid_path_bits = read_dlid_path_bits;
    cq->read_tm_info = read_tm_info;
    cq->read_completion_ts = read_timestamp;
    cq->read_completion_wallclock_ns = read_wallclock;
}
