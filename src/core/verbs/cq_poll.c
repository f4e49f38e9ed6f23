#include "core/verbs/cq_poll.h"

#include "core/device/idle.h"
#include "core/device/polling.h"
#include "core/queue/cq.h"

/* The one place where a completion leaves a CQ, whichever queue it came from. */
AR_INLINE void take(struct ar_cq *cq, struct ibv_wc *wc)
{
    const struct ar_cqe *entry = &cq->entries[cq->polled++ & cq->mask];

    *wc = entry->wc;
    *entry->retired += entry->slots;
}

AR_INLINE bool has_entries(struct ar_cq *cq, struct ar_engine *engine)
{
    if (cq->polled == cq->pushed)
        ar_engine_poll(engine);
    return cq->polled != cq->pushed;
}

AR_INLINE int take_some(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    struct ar_engine *engine = ar_engine_enter(&cq->member);
    int taken = 0;

    if (ar_unlikely(!engine))
        return -ar_refuse_inherited();
    if (has_entries(cq, engine))
        while (taken < count && cq->polled != cq->pushed)
            take(cq, &wc[taken++]);
    ar_engine_leave(engine);
    return taken;
}

/*
 * During a yield, a peer may have finished and disconnected. A program that saw the disconnection
 * before its last completion would drop the completion, so poll again after every yield.
 */
AR_COLD static void catch_up_after_yield(struct ar_cq *cq)
{
    ar_poll_network(ar_device_of(cq->ibv.context));

    struct ar_engine *engine = ar_engine_enter(&cq->member);
    if (engine) {
        ar_engine_catch_up(engine);
        ar_engine_leave(engine);
    }
}

AR_NOINLINE static int take_after_yield(struct ar_cq *cq, int count, struct ibv_wc *wc)
{
    catch_up_after_yield(cq);
    return take_some(cq, count, wc);
}

int ar_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
    int taken;

    for (bool looked = false; !(taken = take_some(ar_to_cq(ibv), count, wc)); looked = true) {
        if (looked || !ar_poll_network(ar_device_of(ibv->context)))
            return ar_note_empty_poll(ar_device_of(ibv->context))
                       ? take_after_yield(ar_to_cq(ibv), count, wc)
                       : 0;
    }
    ar_note_successful_poll();
    return taken;
}

static struct ar_cq *from_ex(struct ibv_cq_ex *cq)
{
    return (struct ar_cq *)cq;
}

/* The engine is not held between calls, since programs post while they walk a batch. */
AR_INLINE int advance(struct ar_cq *cq, bool starting)
{
    struct ar_engine *engine = ar_engine_enter(&cq->member);
    int result = ENOENT;

    if (ar_unlikely(!engine))
        return ar_refuse_inherited();
    const struct ar_guard_thread *owner = ar_load_acquire(&cq->batch_owner);
    if (starting && ar_unlikely(owner && owner != ar_guard_self)) {
        result = EBUSY;
    } else if (starting ? has_entries(cq, engine) : cq->polled != cq->pushed) {
        if (ar_unlikely(cq->extras))
            cq->current_extra = cq->extras[cq->polled & cq->mask];
        take(cq, &cq->current);
        cq->ex.status = cq->current.status;
        cq->ex.wr_id = cq->current.wr_id;
        ar_store_relaxed(&cq->batch_owner, ar_guard_self);
        result = 0;
    }
    ar_engine_leave(engine);
    return result;
}

int ar_start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
    bool looked = false;
    bool yielded = false;
    int result;

    if (ar_unlikely(attr && attr->comp_mask))
        return EINVAL;
    for (uint32_t round = 0; (result = advance(from_ex(ex), true));) {
        if (result == EBUSY) {
            ar_backoff(&round);
        } else if (result == ENOENT && !looked && ar_poll_network(ar_device_of(ex->context))) {
            looked = true;
        } else if (result == ENOENT && !yielded && ar_note_empty_poll(ar_device_of(ex->context))) {
            yielded = true;
            catch_up_after_yield(from_ex(ex));
        } else {
            return result;
        }
    }
    ar_note_successful_poll();
    return 0;
}

int ar_next_poll(struct ibv_cq_ex *ex)
{
    return advance(from_ex(ex), false);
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
    const uint64_t age_ns = ar_now_ns() - read_timestamp(cq);

    return ar_clock_ns(CLOCK_REALTIME) - age_ns;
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
