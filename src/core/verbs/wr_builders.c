#include "core/verbs/wr_builders.h"

#include "core/queue/post.h"

enum {
    NEEDS_DATA = 1,
    NEEDS_DESTINATION = 2
};

static struct ar_qp *from_ex(struct ibv_qp_ex *qp)
{
    return (struct ar_qp *)qp;
}

AR_INLINE void open_batch(struct ar_qp *qp)
{
    struct ar_wr_batch *batch = &qp->batch;

    ar_store_relaxed(&batch->owner, ar_guard_self);
    ar_store_relaxed(&qp->path_opcodes, 0);
    batch->current = NULL;
    batch->error = 0;
    batch->count = 0;
    batch->missing = 0;
    batch->first = qp->sq.posted;
}

static void start(struct ibv_qp_ex *ex)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_engine *engine = ar_sq_enter(qp);

    if (ar_unlikely(!engine)) {
        qp->batch.current = NULL;
        qp->batch.error = errno;
        return;
    }
    open_batch(qp);
    ar_engine_leave(engine);
}

/* Only posting changes what a batch starts from, and in a thread domain no other thread posts. */
static void start_unguarded(struct ibv_qp_ex *ex)
{
    if (ar_unlikely(ar_load_relaxed(&from_ex(ex)->batch.owner)))
        start(ex);
    else
        open_batch(from_ex(ex));
}

static void abort_batch(struct ibv_qp_ex *ex)
{
    from_ex(ex)->batch.current = NULL;
    ar_store_release(&from_ex(ex)->batch.owner, NULL);
}

static void fail_batch(struct ar_qp *qp, int error)
{
    if (ar_unlikely(error)) {
        qp->batch.error = error;
        qp->batch.current = NULL;
    }
}

/* A request without a data setter is one of no bytes, as on adapters. */
static void check_previous(struct ar_qp *qp)
{
    if (ar_unlikely(qp->batch.missing & NEEDS_DESTINATION) && !qp->batch.error)
        fail_batch(qp, ar_refuse(EINVAL, "QP %#x: a request lacks ibv_wr_set_%s", qp->number,
                                 qp->type == IBV_QPT_UD ? "ud_addr" : "xrc_srqn"));
}

AR_INLINE void transmit(struct ar_qp *qp)
{
    while (qp->sq.next != qp->sq.posted) {
        struct ar_wqe *wqe = ar_sq_at(&qp->sq, qp->sq.next);

        if (ar_unlikely(!qp->path || wqe->opcode >= AR_PATH_OPCODES ||
                        !qp->path->transmit[wqe->opcode](qp, wqe))) {
            ar_sq_transmit(qp);
            return;
        }
    }
}

int ar_wr_complete(struct ibv_qp_ex *ex)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_engine *engine = ar_engine_enter(&qp->member);

    if (ar_unlikely(!engine))
        return ar_result(ar_refuse_inherited());
    check_previous(qp);
    int error = qp->batch.error;
    const struct ar_guard_thread *owner = ar_load_relaxed(&qp->batch.owner);
    if (ar_unlikely(owner != ar_guard_self) && !(owner && qp->batch.is_unguarded)) {
        error = ar_refuse(EINVAL, "QP %#x: ibv_wr_complete without ibv_wr_start", qp->number);
    } else {
        if (!error && ar_unlikely(!ar_qp_takes_sends(qp)))
            error = ar_post_refuse(qp, AR_POST_STATE, 0);
        if (!error) {
            qp->sq.posted += qp->batch.count;
            transmit(qp);
        }
        abort_batch(ex);
    }
    ar_engine_leave(engine);
    return ar_result(error);
}

/* Only the batch's owner posts, so `end` is its own. */
AR_NOINLINE static void find_room(struct ar_qp *qp)
{
    qp->sq.end = ar_retired_count(&qp->sq.retired) + qp->attr.cap.max_send_wr;
    if (qp->sq.end != qp->batch.first + qp->batch.count)
        return;

    struct ar_engine *engine = ar_engine_enter(&qp->member);
    fail_batch(qp, engine ? ar_post_refuse(qp, AR_POST_FULL, 0) : ar_refuse_inherited());
    if (engine)
        ar_engine_leave(engine);
}

/* Starts a request. NULL if the batch has failed. */
AR_INLINE struct ar_wqe *begin(struct ibv_qp_ex *ex, uint32_t opcode, uint32_t rkey,
                               uint64_t address, uint32_t imm)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_wr_batch *batch = &qp->batch;

    check_previous(qp);
    if (ar_unlikely(batch->first + batch->count == qp->sq.end) && !batch->error)
        find_room(qp);
    if (ar_unlikely(batch->error))
        return NULL;

    struct ar_wqe *wqe = ar_sq_at(&qp->sq, batch->first + batch->count++);
    batch->current = wqe;
    fail_batch(qp, ar_wqe_begin(qp, wqe, qp->builder_opcodes, opcode, ex->wr_id, ex->wr_flags));
    wqe->rkey = rkey;
    wqe->remote_address = address;
    wqe->imm = imm;
    if (ar_opcodes[opcode].traits & AR_OP_ATOMIC)
        wqe->length = 8;
    if (ar_opcodes[opcode].traits & AR_OP_LOCAL)
        batch->missing = 0;
    else
        batch->missing = batch->addressing | (ar_opcodes[opcode].traits ? NEEDS_DATA : 0);
    return batch->current;
}

static void send_plain(struct ibv_qp_ex *qp)
{
    begin(qp, IBV_WR_SEND, 0, 0, 0);
}

static void send_imm(struct ibv_qp_ex *qp, __be32 imm)
{
    begin(qp, IBV_WR_SEND_WITH_IMM, 0, 0, imm);
}

static void send_inv(struct ibv_qp_ex *qp, uint32_t key)
{
    begin(qp, IBV_WR_SEND_WITH_INV, 0, 0, key);
}

static void local_inv(struct ibv_qp_ex *qp, uint32_t key)
{
    begin(qp, IBV_WR_LOCAL_INV, 0, 0, key);
}

static void rdma_read(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    begin(qp, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void rdma_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    begin(qp, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void rdma_write_imm(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 imm)
{
    begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, imm);
}

static void compare_and_swap(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
                             uint64_t compare, uint64_t swap)
{
    struct ar_wqe *wqe = begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, 0);

    if (wqe) {
        wqe->atomic.compare_add = compare;
        wqe->atomic.swap = swap;
    }
}

static void fetch_and_add(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add)
{
    struct ar_wqe *wqe = begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, 0);

    if (wqe) {
        wqe->atomic.compare_add = add;
        wqe->atomic.swap = 0;
    }
}

static void atomic_write(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, const void *data)
{
    struct ar_wqe *wqe = begin(qp, AR_WR_ATOMIC_WRITE, rkey, address, 0);

    if (wqe) {
        memcpy(wqe->sges, data, 8);
        wqe->length = 8;
        wqe->flags |= IBV_SEND_INLINE;
    }
}

static void flush(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
                  uint8_t placement, uint8_t level)
{
    struct ar_wqe *wqe = begin(qp, AR_WR_FLUSH, rkey, address, 0);

    if (!wqe)
        return;
    wqe->flush.length = (uint32_t)length;
    wqe->flush.placement = placement;
    wqe->flush.level = level;
    if (length > UINT32_MAX || !placement || placement > 3 || level > 1)
        fail_batch(from_ex(qp),
                   ar_refuse(EINVAL, "ibv_wr_flush: the length, type or level is invalid"));
}

static void bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
                    const struct ibv_mw_bind_info *info)
{
    struct ar_wqe *wqe = begin(ex, IBV_WR_BIND_MW, 0, 0, 0);

    if (wqe)
        fail_batch(from_ex(ex), ar_wqe_set_bind(from_ex(ex), wqe, mw, rkey, info, IBV_MW_TYPE_2));
}

static void send_tso(struct ibv_qp_ex *qp, void *header, uint16_t header_bytes, uint16_t mss)
{
    (void)header;
    (void)header_bytes;
    (void)mss;
    fail_batch(from_ex(qp), ar_post_refuse(from_ex(qp), AR_POST_OPCODE, IBV_WR_TSO));
}

/* The request that a setter applies to, or NULL if that needs none of this kind. */
AR_INLINE struct ar_wqe *supply(struct ar_qp *qp, uint8_t need)
{
    const bool needed = qp->batch.missing & need;

    qp->batch.missing &= (uint8_t)~need;
    return needed ? qp->batch.current : NULL;
}

static void set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_wqe *wqe = qp->type == IBV_QPT_UD ? supply(qp, NEEDS_DESTINATION) : NULL;

    if (wqe)
        fail_batch(qp, ar_wqe_set_datagram(qp, wqe, ah, qpn, qkey));
}

static void set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t number)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_wqe *wqe = qp->type == IBV_QPT_XRC_SEND ? supply(qp, NEEDS_DESTINATION) : NULL;

    if (wqe)
        wqe->target = number;
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *list)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_wqe *wqe = supply(qp, NEEDS_DATA);

    for (size_t i = 0; wqe && i < count && !qp->batch.error; i++)
        fail_batch(qp, ar_wqe_append_inline(qp, wqe, list[i].addr, list[i].length));
}

static void set_inline(struct ibv_qp_ex *qp, void *data, size_t length)
{
    set_inline_list(qp, 1, &(struct ibv_data_buf){data, length});
}

AR_INLINE void set_sges(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
    struct ar_qp *qp = from_ex(ex);
    struct ar_wqe *wqe = supply(qp, NEEDS_DATA);

    if (wqe)
        fail_batch(qp, ar_wqe_set_sges(qp, wqe, list, count));
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *list)
{
    set_sges(qp, count, list);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    set_sges(qp, 1, &(struct ibv_sge){address, length, lkey});
}

int ar_qp_install_builders(struct ar_qp *qp, uint64_t send_ops_flags, bool in_thread_domain)
{
    struct ibv_qp_ex *ex = &qp->ex;
    /* These follow wr_abort, whether or not the headers that we are built with know of them. */
    const struct {
        __typeof__(&atomic_write) atomic_write;
        __typeof__(&flush) flush;
    } newer = {atomic_write, flush};

    for (uint32_t opcode = 0; opcode < AR_WR_OPCODE_COUNT; opcode++) {
        if ((qp->opcodes >> opcode & 1) && (send_ops_flags & ar_opcodes[opcode].ops_flag)) {
            qp->builder_opcodes |= 1U << opcode;
            send_ops_flags &= ~(uint64_t)ar_opcodes[opcode].ops_flag;
        }
    }
    if (send_ops_flags)
        return ar_decline(EOPNOTSUPP, "ibv_create_qp_ex: this transport lacks send_ops_flags %#llx",
                          (unsigned long long)send_ops_flags);
    qp->extended = true;
    ex->wr_start = in_thread_domain ? start_unguarded : start;
    qp->batch.is_unguarded = in_thread_domain;
    qp->batch.addressing =
        qp->type == IBV_QPT_UD || qp->type == IBV_QPT_XRC_SEND ? NEEDS_DESTINATION : 0;
    ex->wr_abort = abort_batch;
    ex->wr_send = send_plain;
    ex->wr_send_imm = send_imm;
    ex->wr_send_inv = send_inv;
    ex->wr_send_tso = send_tso;
    ex->wr_local_inv = local_inv;
    ex->wr_bind_mw = bind_mw;
    ex->wr_rdma_read = rdma_read;
    ex->wr_rdma_write = rdma_write;
    ex->wr_rdma_write_imm = rdma_write_imm;
    ex->wr_atomic_cmp_swp = compare_and_swap;
    ex->wr_atomic_fetch_add = fetch_and_add;
    ex->wr_set_ud_addr = set_ud_addr;
    ex->wr_set_xrc_srqn = set_xrc_srqn;
    ex->wr_set_inline_data = set_inline;
    ex->wr_set_inline_data_list = set_inline_list;
    ex->wr_set_sge = set_sge;
    ex->wr_set_sge_list = set_sge_list;
    memcpy((char *)qp + offsetof(struct ibv_qp_ex, wr_abort) + sizeof(ex->wr_abort), &newer,
           sizeof(newer));
    return 0;
}
