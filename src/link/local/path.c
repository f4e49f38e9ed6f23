#include "link/local/path.h"

#include "core/queue/post.h"
#include "core/queue/post_queued.h"
#include "link/local/direct.h"
#include "link/local/mapped.h"
#include "link/local/record.h"

/* The functions here are templates: each opcode, and each source of requests, gets its own copy. */

enum {
    PLAIN_FLAGS = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE,
};

struct path {
    struct ar_qp *qp;
    struct ar_local_qp *local_qp;
    struct ar_ring_pair *pair;
};

enum way {
    LEAVE,
    DONE,
    RING,
};

/* A request is in the program's list or in the queue. These read it where it is. */
struct request {
    bool is_queued;
    const struct ibv_send_wr *wr;
    struct ar_wqe *wqe;
};

#define FIELD(request, in_wr, in_wqe) \
    ((request).is_queued ? (request).wqe->in_wqe : (request).wr->in_wr)

AR_INLINE bool has_only_flags(struct request request, uint32_t flags)
{
    return !(FIELD(request, send_flags, flags) &
             ~(flags | (request.is_queued ? AR_SEND_UNCOUNTED : 0)));
}

AR_INLINE void count_inline(const struct ar_qp *qp, struct request request)
{
    if (request.is_queued)
        ar_sq_count_inline(qp, request.wqe);
    else
        ar_engine_count(ar_qp_engine(qp), AR_COUNT_INLINE_REQUESTS, 1);
}

AR_INLINE bool is_atomic(enum ibv_wr_opcode opcode)
{
    return ar_opcodes[opcode].traits & AR_OP_ATOMIC;
}

AR_INLINE uint32_t rkey_of(struct request request, enum ibv_wr_opcode opcode)
{
    return is_atomic(opcode) ? FIELD(request, wr.atomic.rkey, rkey)
                             : FIELD(request, wr.rdma.rkey, rkey);
}

/* The request's memory, if that is one piece. Inline data has at most the length allowed. */
AR_INLINE bool locate_local(struct ar_qp *qp, struct request request, enum ibv_wr_opcode opcode,
                            char **data, uint32_t *length)
{
    const bool writes = ar_opcodes[opcode].traits & AR_OP_RD_ATOMIC;
    const bool is_inline = !writes && (FIELD(request, send_flags, flags) & IBV_SEND_INLINE);
    const struct ibv_sge *sge = FIELD(request, sg_list, sges);

    if (is_inline && request.is_queued) {
        ar_sq_count_inline(qp, request.wqe);
        *data = (char *)request.wqe->sges;
        *length = request.wqe->length;
        return true;
    }
    if (FIELD(request, num_sge, sge_count) != 1)
        return false;
    *length = sge->length;
    if (!is_inline)
        return ar_sge_locate(&qp->key_hints, sge, qp->pd_id, writes, data);
    *data = (char *)(uintptr_t)sge->addr;
    return *length <= qp->attr.cap.max_inline_data;
}

AR_INLINE bool apply_atomic(struct path path, struct request request, enum ibv_wr_opcode opcode,
                            const struct ar_remote_mr *remote_mr, char *local, char *remote)
{
    struct ar_wqe operands;
    uint64_t original;

    operands.opcode = opcode;
    operands.remote_address = FIELD(request, wr.atomic.remote_addr, remote_address);
    operands.atomic.compare_add = FIELD(request, wr.atomic.compare_add, atomic.compare_add);
    operands.atomic.swap = FIELD(request, wr.atomic.swap, atomic.swap);
    if (!ar_mapped_atomic(path.local_qp, remote_mr, &operands, remote, &original))
        return false;
    path.local_qp->result_lost = !ar_copy_in(local, &original, sizeof(original));
    return !path.local_qp->result_lost;
}

/* As direct.c would decide for a short write to memory that is not mapped. */
AR_INLINE bool write_takes_ring(struct path path, const struct ar_remote_mr *remote_mr)
{
    return remote_mr->suits_ring &&
           (!ar_local_qp_is_ring_clear(path.qp, path.local_qp) ||
            (!path.pair->passive_until_ns && ar_ring_pair_is_served(path.pair)));
}

AR_INLINE enum way access_mapped(struct path path, struct request request,
                                 enum ibv_wr_opcode opcode, const struct ar_remote_mr *remote_mr,
                                 bool counts_inline)
{
    struct ar_qp *qp = path.qp;
    char *local;
    char *remote;
    uint32_t length;

    if (ar_unlikely(!locate_local(qp, request, opcode, &local, &length) ||
                    (is_atomic(opcode) ? length != 8 : length > qp->max_message) ||
                    !ar_mapped_locate(remote_mr,
                                      FIELD(request, wr.rdma.remote_addr, remote_address), length,
                                      &remote) ||
                    !ar_local_qp_is_ring_clear(path.qp, path.local_qp)))
        return LEAVE;
    if (ar_unlikely(is_atomic(opcode)
                        ? !apply_atomic(path, request, opcode, remote_mr, local, remote)
                        : !ar_mapped_copy(path.local_qp, path.pair, remote_mr, local, remote,
                                          length, opcode == IBV_WR_RDMA_WRITE)))
        return LEAVE;

    ar_engine_count(ar_qp_engine(qp), AR_COUNT_MAPPED_REQUESTS, 1);
    if (counts_inline)
        count_inline(qp, request);
    ar_local_qp_count_bypass(qp, path.local_qp, length);
    qp->sq.posted += !request.is_queued;
    qp->sq.next++;
    ar_sq_succeed(
        qp, (struct ar_sent){FIELD(request, wr_id, wr_id), ar_opcodes[opcode].wc_opcode, length},
        FIELD(request, send_flags, flags) | qp->forced_flags);
    return DONE;
}

/* A write, a read or an atomic. */
AR_INLINE enum way go_direct(struct path path, struct request request, enum ibv_wr_opcode opcode)
{
    const uint32_t needed = ar_needed_access(ar_opcodes[opcode].traits);
    const uint32_t rkey = rkey_of(request, opcode);
    const struct ar_grant *grant = &path.local_qp->grant;

    if (ar_unlikely(!has_only_flags(request, PLAIN_FLAGS) || !(grant->access & needed)))
        return LEAVE;

    const uint64_t tag = ar_key_tag(rkey, grant->pd_id);
    const struct ar_remote_mr *remote_mr = ar_remote_mr_slot(path.pair->remote_mrs, rkey);
    ar_pin(remote_mr);
    if (ar_unlikely(remote_mr->mapped_tags[ar_mapped_tag_of(needed)] != tag))
        return opcode == IBV_WR_RDMA_WRITE && remote_mr->tag == tag &&
                       write_takes_ring(path, remote_mr)
                   ? RING
                   : LEAVE;
    /* Two copies, so that only inline data pays for its counter. A queued request is marked. */
    return opcode == IBV_WR_RDMA_WRITE && !request.is_queued &&
                   (request.wr->send_flags & IBV_SEND_INLINE)
               ? access_mapped(path, request, opcode, remote_mr, true)
               : access_mapped(path, request, opcode, remote_mr, false);
}

/* How a request names its data. */
enum shape {
    ONE_SGE,
    SGE_LIST,
    INLINE_DATA,
};

/* The queue keeps a request that takes the ring, in case it has to be sent again. */
AR_INLINE bool enqueue(const struct ar_qp *qp, const struct ibv_send_wr *wr,
                       enum ibv_wr_opcode opcode, enum shape shape, struct ar_wqe *wqe)
{
    const uint32_t count = shape == ONE_SGE ? 1 : (uint32_t)wr->num_sge;
    uint64_t length = 0;

    if (shape != ONE_SGE && count > qp->attr.cap.max_send_sge)
        return false;
    for (uint32_t i = 0; i < count; i++)
        length = ar_min(length + wr->sg_list[i].length, UINT32_MAX);
    wqe->wr_id = wr->wr_id;
    wqe->opcode = opcode;
    wqe->flags = (uint8_t)wr->send_flags | qp->forced_flags;
    wqe->length = (uint32_t)length;
    if (opcode != IBV_WR_SEND) {
        wqe->imm = wr->imm_data;
        wqe->remote_address = wr->wr.rdma.remote_addr;
        wqe->rkey = wr->wr.rdma.rkey;
    }
    if (shape != INLINE_DATA) {
        wqe->sge_count = (uint16_t)count;
        ar_copy_sges(wqe->sges, wr->sg_list, count);
        return true;
    }
    if (length > qp->attr.cap.max_inline_data)
        return false;
    wqe->sge_count = 0;

    char *to = (char *)wqe->sges;
    for (const struct ibv_sge *sge = wr->sg_list; sge != wr->sg_list + count; to += sge++->length)
        if (sge->length)
            ar_copy(to, (const void *)(uintptr_t)sge->addr, sge->length);
    return true;
}

AR_INLINE bool gather(struct ar_qp *qp, const struct ar_wqe *wqe, enum shape shape, char *body)
{
    const uint32_t count = shape == ONE_SGE ? 1 : wqe->sge_count;
    char *data;

    if (shape == INLINE_DATA) {
        ar_copy(body, wqe->sges, wqe->length);
        return true;
    }
    for (const struct ibv_sge *sge = wqe->sges; sge != wqe->sges + count; body += sge++->length)
        if (!ar_sge_locate(&qp->key_hints, sge, qp->pd_id, false, &data) ||
            !ar_copy_out(body, data, sge->length))
            return false;
    return true;
}

/* A send or a write. */
AR_INLINE bool take_ring_as(struct path path, struct request request, enum ibv_wr_opcode opcode,
                            enum shape shape)
{
    const bool writes = ar_opcodes[opcode].traits & AR_OP_WRITES;
    const uint32_t prefix = writes ? sizeof(struct ar_reference) : 0;
    struct ar_qp *qp = path.qp;
    struct ar_ring_pair *pair = path.pair;
    struct ar_producer *ring = &pair->requests_out;
    struct ar_wqe *wqe = request.is_queued ? request.wqe : ar_sq_at(&qp->sq, qp->sq.posted);

    if (!request.is_queued && ar_unlikely(!enqueue(qp, request.wr, opcode, shape, wqe)))
        return false;

    const uint32_t length = wqe->length;
    if (ar_unlikely(length > (writes ? AR_PACKET_BYTES : AR_PULL_BYTES - 1) ||
                    !ar_local_qp_has_room(path.local_qp, ring, prefix + length)))
        return false;
    /* In a stream, prefetch later lines for writing, so that our stores do not stall on them. */
    if (ring->tail - ring->head > 1)
        ar_prefetch_for_writing(ar_ring_at(ring->ring, ring->tail + AR_WRITE_AHEAD_LINES));

    struct ar_record *record = ar_ring_reserve(ring);
    if (ar_unlikely(!gather(qp, wqe, shape, record->body + prefix))) {
        ar_ring_abandon(ring);
        return false;
    }
    if (writes)
        *(struct ar_reference *)record->body =
            (struct ar_reference){wqe->remote_address, wqe->rkey, length};
    if (ar_opcodes[opcode].traits & AR_OP_IMM)
        record->header.imm = wqe->imm;
    ar_record_fill(record, path.local_qp, pair, opcode, ar_record_flags(wqe, true, true),
                   prefix + length, length);
    ar_record_commit(record, path.local_qp, pair, wqe, true, prefix + length);
    if (shape == INLINE_DATA)
        count_inline(qp, request);
    qp->sq.posted += !request.is_queued;
    qp->sq.next++;
    if (ar_request_finish(qp, path.local_qp, pair, wqe, opcode != IBV_WR_RDMA_WRITE) ==
        AR_SEND_COMPLETE)
        ar_sq_succeed(qp, ar_wqe_sent(wqe), wqe->flags);
    return true;
}

AR_INLINE bool take_ring(struct path path, struct request request, enum ibv_wr_opcode opcode)
{
    if (ar_unlikely(!has_only_flags(request, PLAIN_FLAGS & ~IBV_SEND_INLINE)))
        return has_only_flags(request, PLAIN_FLAGS) &&
               take_ring_as(path, request, opcode, INLINE_DATA);
    return ar_likely(FIELD(request, num_sge, sge_count) == 1)
               ? take_ring_as(path, request, opcode, ONE_SGE)
               : take_ring_as(path, request, opcode, SGE_LIST);
}

AR_INLINE bool issue_as(struct ar_qp *qp, struct request request, enum ibv_wr_opcode opcode)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);
    const struct path path = {qp, local_qp, local_qp->open_pair};

    if (ar_unlikely(
            !path.pair || (!request.is_queued && !ar_sq_has_room(qp)) ||
            ((ar_opcodes[opcode].traits & AR_OP_RD_ATOMIC) && !(qp->opcodes >> opcode & 1))))
        return false;

    const enum way way = ar_opcodes[opcode].traits & (AR_OP_SENDS | AR_OP_IMM)
                             ? RING
                             : go_direct(path, request, opcode);
    return way == RING ? take_ring(path, request, opcode) : way == DONE;
}

AR_INLINE int post_as(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr,
                      enum ibv_wr_opcode opcode)
{
    if (ar_unlikely(!issue_as(qp, (struct request){.wr = wr}, opcode)))
        return ar_post_queued(qp, wr, bad_wr);
    if (wr->next)
        return AR_POST_NEXT;
    ar_engine_leave(ar_qp_engine(qp));
    return 0;
}

/* clang-format off */
#define PATH_OPCODES(X) \
    X(SEND) X(SEND_WITH_IMM) X(RDMA_WRITE) X(RDMA_WRITE_WITH_IMM) X(RDMA_READ) \
    X(ATOMIC_CMP_AND_SWP) X(ATOMIC_FETCH_AND_ADD)

#define INSTANCES(name) \
    static int post_##name(struct ar_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr) \
    { \
        return post_as(qp, wr, bad_wr, IBV_WR_##name); \
    } \
    static bool transmit_##name(struct ar_qp *qp, struct ar_wqe *wqe) \
    { \
        return issue_as(qp, (struct request){.is_queued = true, .wqe = wqe}, IBV_WR_##name); \
    }
#define POST(name) [IBV_WR_##name] = post_##name,
#define TRANSMIT(name) [IBV_WR_##name] = transmit_##name,

PATH_OPCODES(INSTANCES)

const struct ar_path ar_local_path = {{PATH_OPCODES(POST)}, {PATH_OPCODES(TRANSMIT)}};
/* clang-format on */
