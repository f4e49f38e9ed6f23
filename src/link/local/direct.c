#include "link/local/direct.h"

#include "base/options.h"
#include "core/memory/atomic.h"
#include "core/queue/sq.h"
#include "link/local/bell.h"
#include "link/local/local_qp.h"
#include "link/local/remote_mrs.h"
#include "link/local/split.h"

enum {
    RING_USES = 64,
    SMALL_BYTES = 4096, /* at most one packet on a network */
};

struct access {
    struct ar_ring_pair *pair;
    const struct ar_wqe *wqe;
    const struct ar_buffer *buffer;
    const struct ar_remote_mr *remote_mr;
    const _Atomic uint64_t *qp_access;
    uint64_t qp_access_word;
    uint64_t va;
    uint32_t qpn;
};

AR_INLINE char *mapped_address(const struct ar_remote_mr *remote_mr, uint64_t va, uint64_t length)
{
    if (!ar_range_within(va, length, remote_mr->pages.va, remote_mr->pages.length))
        return NULL;
    return remote_mr->pages.local + (va - remote_mr->pages.va);
}

AR_INLINE union ar_busy busy_with(const struct access *access, enum ar_way way)
{
    return (union ar_busy){
        .qpn = access->qpn & AR_MULTICAST_QPN, .way = way, .key = access->wqe->rkey};
}

AR_INLINE bool is_unchanged(const struct access *access)
{
    return ar_load_acquire(access->qp_access) == access->qp_access_word &&
           ar_load_acquire(&access->remote_mr->record->version) == access->remote_mr->mkey.version;
}

/* Sets `busy`. False, with `busy` cleared again, if the owner has changed the QP or the key. */
AR_INLINE bool enter(const struct access *access, enum ar_way way)
{
    const struct ar_ring_pair *pair = access->pair;

    ar_store_release(&pair->mine->busy, busy_with(access, way).word);
    /* The owner calls membarrier() for us only when it revokes a region that can be mapped. */
    if (!(access->remote_mr->mkey.flags & AR_KEY_MAPPABLE))
        ar_full_fence();
    ar_light_fence(pair->peer);
    if (ar_likely(is_unchanged(access) && !ar_peer_has_died(pair->peer)))
        return true;
    ar_store_release(&pair->mine->busy, 0);
    pair->mine->overtaken = 0;
    return false;
}

/* False if we were stopped half-way, and the owner took its pages back meanwhile. */
AR_INLINE bool leave(const struct access *access)
{
    struct ar_side *mine = access->pair->mine;

    /* Pairs with the owner's load: it then sees all that we wrote. */
    ar_store_release(&mine->busy, 0);
    atomic_signal_fence(memory_order_seq_cst);
    if (ar_likely(!ar_load_relaxed(&mine->overtaken)))
        return true;
    mine->overtaken = 0;
    return access->remote_mr->record->version == access->remote_mr->mkey.version;
}

AR_INLINE bool copy_simple(char *local, char *remote, uint32_t length, bool writes)
{
    if (length > AR_CACHE_LINE)
        return ar_copy_mapped(writes ? remote : local, writes ? local : remote, length, writes);
    return writes ? ar_copy_in(remote, local, length) : ar_copy_out(local, remote, length);
}

/* Each word of the peer's is loaded at once, also where it lands in two spans. */
AR_NOINLINE static bool read_pieces(const struct ar_buffer *buffer, const char *remote,
                                    uint32_t length)
{
    char bounce[2048];

    for (uint32_t done = 0, piece; done < length; done += piece) {
        piece = ar_min(length - done, sizeof(bounce) - (uintptr_t)(remote + done) % AR_WORD);
        if (!ar_copy_out(bounce, remote + done, piece) ||
            !ar_buffer_scatter(buffer, done, bounce, piece))
            return false;
    }
    return true;
}

static bool copy_mapped(const struct access *access, char *remote, bool writes)
{
    const uint32_t length = access->wqe->length;
    bool copied;

    /* A read must not pass the QP's earlier write. ar_direct_repeat() only follows another read. */
    if (!writes)
        ar_full_fence();
    if (!enter(access, AR_WAY_MAPPED))
        return false;
    if (ar_buffer_is_simple(access->buffer))
        copied = copy_simple(access->buffer->spans[0].data, remote, length, writes);
    else if (writes)
        copied = ar_buffer_store(access->buffer, remote, length);
    else
        copied = read_pieces(access->buffer, remote, length);
    return leave(access) && copied;
}

/*
 * Whether an atomic that the owner overtook still counts. The owner copies the pages that it takes
 * back, and then writes its instance number into the old copy of the word: an atomic that finds
 * that number came too late, and must be repeated.
 */
AR_COLD static bool came_before_swap(struct ar_local_qp *local_qp, char *remote, uint64_t original)
{
    const struct ar_peer *owner = local_qp->pair->peer;

    if (original == owner->instance) {
        atomic_store((_Atomic uint64_t *)remote, original);
        return false;
    }
    if (!owner->directory->frozen)
        return true;
    ar_explain("QP %#x: an atomic may be lost: it went on while process %d took its pages back",
               local_qp->qp->number, owner->pid);
    ar_local_qp_give_up(local_qp);
    return false;
}

AR_INLINE bool apply_mapped(struct ar_local_qp *local_qp, const struct access *access, char *remote,
                            uint64_t *original)
{
    const struct ar_wqe *wqe = access->wqe;

    if ((access->va | wqe->remote_address) % sizeof(*original))
        return false;
    ar_store_relaxed(&access->pair->mine->atomic_va, access->va);
    if (!enter(access, AR_WAY_MAPPED_ATOMIC))
        return false;
    const bool applied =
        ar_atomic_apply(wqe->opcode, remote, wqe->atomic.compare_add, wqe->atomic.swap, original);
    return leave(access) ? applied : applied && came_before_swap(local_qp, remote, *original);
}

AR_COLD static void lose_result(struct ar_local_qp *local_qp)
{
    local_qp->result_lost = true;
    local_qp->rkey_cache.remote_mr = NULL;
    local_qp->ring_uses_left = 0;
}

static bool is_access_allowed(void *access)
{
    return is_unchanged(access);
}

static struct ar_vm_copy describe_copy(const struct access *access)
{
    return (struct ar_vm_copy){.pair = access->pair,
                               .local = access->buffer,
                               .va = access->va,
                               .writes = ar_wqe_traits(access->wqe) & AR_OP_WRITES,
                               .busy = busy_with(access, AR_WAY_SYSTEM_CALL),
                               .is_allowed = is_access_allowed,
                               .argument = (void *)access};
}

static enum ar_split_result copy_by_system_call(const struct ar_vm_copy *copy,
                                                const struct ar_remote_mr *remote_mr, uint32_t qpn,
                                                uint32_t length)
{
    const struct ar_number_record *record = ar_peer_record(copy->pair->peer, qpn);
    const struct ar_split_plan plan = {record->qp_access, remote_mr->mkey.key,
                                       remote_mr->mkey.version, qpn, record->resets};

    /* Asked after the plan was read, so that it is the one under which it is allowed. */
    return copy->is_allowed(copy->argument) ? ar_split_copy(copy, length, &plan) : AR_SPLIT_FAILED;
}

static bool target_polls(const struct ar_ring_pair *pair)
{
    return !pair->passive_for && ar_ring_pair_is_served(pair);
}

/* A direct access must not overtake a request of the same QP that is still in the ring. */
AR_INLINE bool is_ring_clear(const struct ar_local_qp *local_qp)
{
    const struct ar_ring_pair *pair = local_qp->pair;

    if (local_qp->flags & AR_RECORD_RELIABLE)
        return ar_sq_is_caught_up(&local_qp->qp->sq);
    return local_qp->last_end - pair->requests_out.head - 1 >= AR_RING_LINES ||
           !ar_position_before(ar_load_acquire(&pair->theirs->request_head), local_qp->last_end);
}

/* A target that polls takes a request sooner than one system call would carry it. */
static bool takes_ring(const struct access *access, const struct ar_vm_copy *copy,
                       struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = access->pair;

    if (ar_split_suits(copy, access->wqe->length) && !ar_ring_pair_prefers_ring(pair))
        return false;
    if (!target_polls(pair)) {
        pair->passive_for -= pair->passive_for != 0;
        return false;
    }
    /* While the target keeps polling, shorten the back-off for the next time that it stops. */
    pair->passive_span -= pair->passive_span / 8;
    if (!(access->remote_mr->mkey.flags & AR_KEY_MAPPABLE) && pair->passive_span < 8) {
        local_qp->ring_key = access->wqe->rkey;
        local_qp->ring_uses_left = RING_USES;
    }
    return true;
}

AR_NOINLINE static enum ar_direct access_unmapped(const struct access *access,
                                                  struct ar_local_qp *local_qp)
{
    struct ar_ring_pair *pair = access->pair;
    const uint8_t traits = ar_wqe_traits(access->wqe);

    if (!pair->peer->process_vm || (traits & AR_OP_ATOMIC) ||
        !ar_vm_keeps_words(access->va, access->wqe->length))
        return AR_DIRECT_UNSUITED;
    const struct ar_vm_copy copy = describe_copy(access);
    if (ar_options()->process_vm != AR_ALWAYS && takes_ring(access, &copy, local_qp))
        return AR_DIRECT_UNSUITED;
    if (!is_ring_clear(local_qp))
        return AR_DIRECT_LATER;
    const enum ar_split_result result =
        copy_by_system_call(&copy, access->remote_mr, access->qpn, access->wqe->length);
    if (result == AR_SPLIT_FAILED)
        return AR_DIRECT_UNSUITED;
    ar_engine_count(ar_ring_pair_engine(pair), AR_COUNT_PROCESS_VM_REQUESTS, 1);
    return result == AR_SPLIT_DONE ? AR_DIRECT_DONE : AR_DIRECT_UNCONFIRMED;
}

AR_INLINE uint32_t needed_access(uint8_t traits)
{
    if (traits & AR_OP_WRITES)
        return IBV_ACCESS_REMOTE_WRITE;
    return traits & AR_OP_READS ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_ATOMIC;
}

enum ar_direct ar_direct_access(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                const struct ar_buffer *buffer)
{
    const struct ar_qp *qp = local_qp->qp;
    struct ar_ring_pair *pair = local_qp->pair;
    const uint8_t traits = ar_wqe_traits(wqe);
    const uint32_t needed = needed_access(traits);
    const struct ar_number_record *target = ar_peer_record(pair->peer, qp->attr.dest_qp_num);
    const union ar_qp_access qp_access = {ar_load_acquire(&target->qp_access)};

    if (ar_unlikely(!qp_access.direct || qp_access.dest_qpn != qp->number ||
                    qp_access.type != qp->type || !(qp_access.access << 1 & needed) || !traits ||
                    !wqe->length || local_qp->offset))
        return AR_DIRECT_UNSUITED;
    if (ar_unlikely(traits & AR_OP_IMM)) {
        /* A write with immediate data of one packet must not land before it has a receive. */
        if (wqe->length <= SMALL_BYTES)
            return AR_DIRECT_UNSUITED;
        if (!ar_ring_has_room(&pair->requests_out, AR_CACHE_LINE))
            return AR_DIRECT_LATER;
    }
    if (ar_unlikely(!pair->goes_direct)) {
        /* The owner looks at `busy` only in ring pairs that it has accepted. */
        if (!pair->theirs->bell)
            return AR_DIRECT_UNSUITED;
        ar_ring_pair_go_direct(pair);
    }
    struct ar_remote_mr *remote_mr = ar_remote_mr_find(pair, wqe->rkey);
    if (ar_unlikely(!remote_mr || !ar_mkey_allows(&remote_mr->mkey, qp_access.pd_id, needed,
                                                  wqe->remote_address, wqe->length)))
        return AR_DIRECT_UNSUITED;

    const struct access access = {pair,
                                  wqe,
                                  buffer,
                                  remote_mr,
                                  &target->qp_access,
                                  qp_access.word,
                                  remote_mr->mkey.va + (wqe->remote_address - remote_mr->mkey.iova),
                                  qp->attr.dest_qp_num};
    char *remote = mapped_address(remote_mr, access.va, wqe->length);
    if (ar_unlikely(!remote)) {
        ar_remote_mr_want_pages(pair, remote_mr);
        return access_unmapped(&access, local_qp);
    }
    if (ar_unlikely(!is_ring_clear(local_qp)))
        return wqe->length <= SMALL_BYTES && local_qp->sent_message && target_polls(pair)
                   ? AR_DIRECT_UNSUITED
                   : AR_DIRECT_LATER;
    if (traits & AR_OP_ATOMIC) {
        uint64_t original;

        if (buffer->special || !apply_mapped(local_qp, &access, remote, &original))
            return AR_DIRECT_UNSUITED;
        if (!ar_buffer_scatter(buffer, 0, &original, sizeof(original))) {
            lose_result(local_qp);
            return AR_DIRECT_UNSUITED;
        }
    } else if (ar_unlikely(!copy_mapped(&access, remote, traits & AR_OP_WRITES))) {
        return AR_DIRECT_UNSUITED;
    }
    if (!(traits & AR_OP_IMM)) {
        local_qp->rkey_cache =
            (struct ar_rkey_cache){remote_mr, &target->qp_access,      qp_access.word,
                                   wqe->rkey, remote_mr->mkey.version, wqe->opcode};
    }
    ar_engine_count(ar_ring_pair_engine(pair), AR_COUNT_MAPPED_REQUESTS, 1);
    return AR_DIRECT_DONE;
}

bool ar_direct_repeat(struct ar_qp *qp, const struct ar_wqe *wqe, char *local)
{
    struct ar_local_qp *local_qp = ar_local_qp_of(qp);
    const struct ar_rkey_cache *last = &local_qp->rkey_cache;
    const struct ar_remote_mr *remote_mr = last->remote_mr;
    const uint32_t length = wqe->length;

    if (ar_unlikely(!remote_mr || last->opcode != wqe->opcode || last->key != wqe->rkey ||
                    remote_mr->mkey.key != wqe->rkey || remote_mr->mkey.version != last->version ||
                    !remote_mr->record || local_qp->paused || local_qp->offset ||
                    !is_ring_clear(local_qp)))
        return false;

    const struct access access = {local_qp->pair,
                                  wqe,
                                  NULL,
                                  remote_mr,
                                  last->qp_access,
                                  last->qp_access_word,
                                  remote_mr->mkey.va + (wqe->remote_address - remote_mr->mkey.iova),
                                  local_qp->target};
    /* Mapped pages lie within their region, so this checks the bounds too. */
    char *remote = mapped_address(remote_mr, access.va, length);
    if (ar_unlikely(!remote))
        return false;
    if (wqe->opcode > IBV_WR_RDMA_READ) {
        uint64_t original;

        if (ar_unlikely(!apply_mapped(local_qp, &access, remote, &original)))
            return false;
        if (ar_unlikely(!ar_copy_in(local, &original, sizeof(original)))) {
            lose_result(local_qp);
            return false;
        }
    } else {
        if (ar_unlikely(!enter(&access, AR_WAY_MAPPED)))
            return false;
        const bool copied = copy_simple(local, remote, length, wqe->opcode == IBV_WR_RDMA_WRITE);
        if (ar_unlikely(!leave(&access) || !copied))
            return false;
    }
    ar_engine_count(ar_ring_pair_engine(access.pair), AR_COUNT_MAPPED_REQUESTS, 1);
    return true;
}

/* A send's source, which is valid while its QP has not been reset and its key not changed. */
struct source {
    const struct ar_remote_mr *remote_mr;
    const _Atomic uint32_t *resets;
    uint32_t resets_seen;
};

static bool is_source_valid(void *argument)
{
    const struct source *source = argument;

    return *source->resets == source->resets_seen &&
           source->remote_mr->record->version == source->remote_mr->mkey.version;
}

bool ar_direct_pull(struct ar_ring_pair *pair, uint32_t source_qpn,
                    const struct ar_reference *named, const struct ar_buffer *buffer,
                    uint32_t length)
{
    struct ar_remote_mr *remote_mr = ar_remote_mr_find(pair, named->key);
    struct source source = {remote_mr, &ar_peer_record(pair->peer, source_qpn)->resets,
                            named->extra};
    bool copied;

    if (!remote_mr || !length || !is_source_valid(&source) ||
        !ar_range_within(named->address, length, remote_mr->mkey.iova, remote_mr->mkey.length))
        return false;
    const uint64_t va = remote_mr->mkey.va + (named->address - remote_mr->mkey.iova);
    const char *data = mapped_address(remote_mr, va, length);
    if (data) {
        copied = ar_buffer_is_simple(buffer)
                     ? ar_copy_mapped(buffer->spans[0].data, data, length, true)
                     : ar_buffer_scatter(buffer, 0, data, length);
    } else {
        const struct ar_vm_copy copy = {
            .pair = pair,
            .local = buffer,
            .va = va,
            .busy = {.qpn = AR_MULTICAST_QPN, .way = AR_WAY_SYSTEM_CALL, .key = named->key},
            .is_allowed = is_source_valid,
            .argument = &source};

        ar_remote_mr_want_pages(pair, remote_mr);
        copied = pair->peer->process_vm &&
                 copy_by_system_call(&copy, remote_mr, source_qpn, length) == AR_SPLIT_DONE;
        ar_store_relaxed(&pair->mine->pulls, ar_load_relaxed(&pair->peer->process_vm));
    }
    /* A sender that resets its QP or deregisters does not wait for us, so check again. */
    ar_full_fence();
    if (!copied || !is_source_valid(&source))
        return false;
    ar_engine_count(ar_ring_pair_engine(pair),
                    data ? AR_COUNT_MAPPED_REQUESTS : AR_COUNT_PROCESS_VM_REQUESTS, 1);
    return true;
}
