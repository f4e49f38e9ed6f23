#include "link/local/direct.h"

#include "base/options.h"
#include "core/device/polling.h"
#include "core/queue/sq.h"
#include "link/local/bell.h"
#include "link/local/mapped.h"
#include "link/local/split.h"

struct access {
    struct ar_local_qp *local_qp;
    const struct ar_wqe *wqe;
    const struct ar_buffer *buffer;
    struct ar_remote_mr *remote_mr;
};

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
    const struct ar_local_qp *local_qp = access->local_qp;
    const uint32_t length = access->wqe->length;

    if (ar_buffer_is_simple(access->buffer))
        return ar_mapped_copy(local_qp, local_qp->pair, access->remote_mr,
                              access->buffer->spans[0].data, remote, length, writes);
    if (!ar_mapped_enter(local_qp, local_qp->pair, access->remote_mr, AR_WAY_MAPPED, !writes))
        return false;

    const bool copied = writes ? ar_buffer_store(access->buffer, remote, length)
                               : read_pieces(access->buffer, remote, length);
    return ar_mapped_leave(local_qp->pair, access->remote_mr) && copied;
}

static bool apply_mapped(const struct access *access, char *remote)
{
    uint64_t original;

    if (access->buffer->special ||
        !ar_mapped_atomic(access->local_qp, access->remote_mr, access->wqe, remote, &original))
        return false;
    access->local_qp->result_lost =
        !ar_buffer_scatter(access->buffer, 0, &original, sizeof(original));
    return !access->local_qp->result_lost;
}

/*
 * Behind a message, a short request follows it. Behind others of its kind it waits, once: they are
 * from before the pages were mapped, and a stream would otherwise never leave the ring.
 */
static enum ar_direct follow_or_wait(const struct access *access)
{
    const struct ar_local_qp *local_qp = access->local_qp;

    return access->wqe->length <= AR_FRAGMENT_BYTES &&
                   ar_position_before(local_qp->pair->requests_out.head, local_qp->message_end)
               ? AR_DIRECT_UNSUITED
               : AR_DIRECT_LATER;
}

static enum ar_direct access_mapped(const struct access *access, char *remote)
{
    const struct ar_local_qp *local_qp = access->local_qp;
    const struct ar_ring_pair *pair = local_qp->pair;
    const uint8_t traits = ar_wqe_traits(access->wqe);

    if (!ar_local_qp_is_ring_clear(local_qp->qp, local_qp))
        return follow_or_wait(access);
    if (traits & AR_OP_ATOMIC ? !apply_mapped(access, remote)
                              : !copy_mapped(access, remote, traits & AR_OP_WRITES))
        return AR_DIRECT_UNSUITED;
    ar_engine_count(ar_ring_pair_engine(pair), AR_COUNT_MAPPED_REQUESTS, 1);
    return AR_DIRECT_DONE;
}

static bool is_access_allowed(void *argument)
{
    const struct access *access = argument;

    return ar_is_still_granted(access->local_qp, access->remote_mr);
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

static bool target_polls(struct ar_ring_pair *pair)
{
    if (pair->passive_until_ns && ar_now_ns() >= pair->passive_until_ns)
        pair->passive_until_ns = 0;
    return !pair->passive_until_ns && ar_ring_pair_is_served(pair);
}

/* A target that polls takes a request sooner than one system call would carry it. */
static bool takes_ring(const struct ar_local_qp *local_qp, const struct ar_vm_copy *copy,
                       uint32_t length)
{
    if (ar_split_suits(copy, length) && !ar_ring_pair_prefers_ring(local_qp->pair))
        return false;
    /* On a busy machine, waiting for the ring to clear would take a time slice. */
    return target_polls(local_qp->pair) ||
           (length <= AR_FRAGMENT_BYTES && !ar_local_qp_is_ring_clear(local_qp->qp, local_qp));
}

/* A thread that only waits for the completion can make the system call, while the poster goes on.
 */
static bool hand_to_poller(struct ar_local_qp *local_qp)
{
    if (local_qp->handed_over || !(local_qp->flags & AR_RECORD_RELIABLE) ||
        !ar_engine_has_spinner(ar_qp_engine(local_qp->qp)))
        return false;
    local_qp->handed_over = true;
    ar_local_qp_pause(local_qp, 0);
    return true;
}

static enum ar_direct access_unmapped(const struct access *access)
{
    struct ar_local_qp *local_qp = access->local_qp;
    struct ar_ring_pair *pair = local_qp->pair;
    const struct ar_wqe *wqe = access->wqe;
    const struct ar_mkey *mkey = &access->remote_mr->mkey;
    const struct ar_vm_copy copy = {.pair = pair,
                                    .local = access->buffer,
                                    .va = mkey->va + (wqe->remote_address - mkey->iova),
                                    .writes = ar_wqe_traits(wqe) & AR_OP_WRITES,
                                    .busy = {.qpn = local_qp->target & AR_MULTICAST_QPN,
                                             .way = AR_WAY_SYSTEM_CALL,
                                             .key = wqe->rkey},
                                    .is_allowed = is_access_allowed,
                                    .argument = (void *)access};

    ar_remote_mr_want_pages(pair, access->remote_mr);
    if (!pair->peer->process_vm || (ar_wqe_traits(wqe) & AR_OP_ATOMIC) ||
        !ar_vm_keeps_words(copy.va, wqe->length) ||
        (ar_options()->process_vm != AR_ALWAYS && takes_ring(local_qp, &copy, wqe->length)))
        return AR_DIRECT_UNSUITED;
    if (!ar_local_qp_is_ring_clear(local_qp->qp, local_qp))
        return AR_DIRECT_LATER;
    if (hand_to_poller(local_qp))
        return AR_DIRECT_UNSUITED;

    const enum ar_split_result result =
        copy_by_system_call(&copy, access->remote_mr, local_qp->target, wqe->length);
    if (result == AR_SPLIT_FAILED)
        return AR_DIRECT_UNSUITED;
    ar_engine_count(ar_ring_pair_engine(pair), AR_COUNT_PROCESS_VM_REQUESTS, 1);
    return result == AR_SPLIT_DONE ? AR_DIRECT_DONE : AR_DIRECT_UNCONFIRMED;
}

AR_COLD static void wipe(const struct ar_buffer *buffer, uint32_t length)
{
    static const char zeros[1024];

    for (uint32_t done = 0; done < length; done += ar_min(length - done, sizeof(zeros)))
        ar_buffer_scatter(buffer, done, zeros, ar_min(length - done, sizeof(zeros)));
}

/* It raises no `busy`, so no owner waits for it, and all is checked again afterwards. */
static bool copy_from_window(const struct access *access, const struct ar_key_record *record,
                             const struct ar_mkey *window, const char *remote)
{
    const struct ar_local_qp *local_qp = access->local_qp;
    const struct ar_buffer *buffer = access->buffer;
    const uint32_t length = access->wqe->length;

    ar_full_fence(); /* a read must not pass the QP's earlier write */
    if (!ar_is_still_granted(local_qp, access->remote_mr) ||
        ar_load_relaxed(local_qp->pair->remote_life) & FUTEX_OWNER_DIED)
        return false;

    const bool copied = ar_buffer_is_simple(buffer)
                            ? ar_copy_mapped(buffer->spans[0].data, remote, length, false)
                            : read_pieces(buffer, remote, length);
    ar_full_fence();
    if (copied && ar_load_relaxed(&record->version) == window->version &&
        ar_is_still_granted(local_qp, access->remote_mr))
        return true;
    wipe(buffer, length); /* some of it may be newer than the window's end */
    return false;
}

/* From the mapping of the window's region. A write could not be undone, and takes the ring. */
AR_NOINLINE static enum ar_direct read_window(struct access *access)
{
    const struct ar_local_qp *local_qp = access->local_qp;
    const struct ar_wqe *wqe = access->wqe;
    const struct ar_key_view *keys = &local_qp->pair->peer->key_view;
    const struct ar_key_record *record = ar_key_record(keys, wqe->rkey);
    struct ar_mkey window;
    char *remote;

    if (!ar_key_read(keys, wqe->rkey, &window) ||
        !ar_mkey_allows(&window, local_qp->grant.pd_id, AR_KEY_WINDOW | IBV_ACCESS_REMOTE_READ,
                        wqe->remote_address, wqe->length) ||
        (window.qpn && window.qpn != local_qp->qp->attr.dest_qp_num))
        return AR_DIRECT_UNSUITED;
    access->remote_mr = ar_remote_mr_find(local_qp->pair, ar_load_acquire(&record->region_key));
    if (!access->remote_mr)
        return AR_DIRECT_UNSUITED;

    const struct ar_mkey *region = &access->remote_mr->mkey;
    const uint64_t va = window.va + (wqe->remote_address - window.iova);

    if (!ar_mapped_locate(access->remote_mr, region->iova + (va - region->va), wqe->length,
                          &remote)) {
        ar_remote_mr_want_pages(local_qp->pair, access->remote_mr);
        return AR_DIRECT_UNSUITED;
    }
    if (!ar_local_qp_is_ring_clear(local_qp->qp, local_qp))
        return follow_or_wait(access);
    if (!copy_from_window(access, record, &window, remote))
        return AR_DIRECT_UNSUITED;
    ar_engine_count(ar_ring_pair_engine(local_qp->pair), AR_COUNT_MAPPED_REQUESTS, 1);
    return AR_DIRECT_DONE;
}

static void read_grant(struct ar_local_qp *local_qp)
{
    const struct ar_qp *qp = local_qp->qp;
    struct ar_ring_pair *pair = local_qp->pair;
    const _Atomic uint64_t *record = &ar_peer_record(pair->peer, qp->attr.dest_qp_num)->qp_access;
    const union ar_qp_access granted = {ar_load_acquire(record)};
    /* The owner looks at `busy` only in ring pairs that it has accepted. */
    const bool is_direct = granted.direct && granted.dest_qpn == qp->number &&
                           granted.type == qp->type && (pair->goes_direct || pair->theirs->bell) &&
                           ar_remote_mrs_allocate(pair);

    local_qp->grant =
        (struct ar_grant){record, granted.word, granted.pd_id, is_direct ? granted.access << 1 : 0};
    local_qp->bypassed = ar_peer_bypassed(pair->peer, qp->attr.dest_qp_num);
    if (!local_qp->grant.access)
        return;
    ar_ring_pair_go_direct(pair);

    /* Pairs with ar_try_revoke_qp(): it sees the bit, or our next check sees that the QP changed.
     */
    _Atomic uint64_t *bits =
        &pair->peer->doorbell->direct_bits[ar_number_slot(qp->attr.dest_qp_num)];
    const uint64_t bit = UINT64_C(1) << pair->theirs->bell % AR_BELL_BITS;
    if (!(*bits & bit))
        *bits |= bit;
}

enum ar_direct ar_direct_access(struct ar_local_qp *local_qp, const struct ar_wqe *wqe,
                                const struct ar_buffer *buffer)
{
    struct ar_ring_pair *pair = local_qp->pair;
    const uint8_t traits = ar_wqe_traits(wqe);
    const uint32_t needed = ar_needed_access(traits);
    char *remote;

    /* A write with immediate data of one packet must not land before it has a receive. */
    if (!traits || !wqe->length || local_qp->offset ||
        ((traits & AR_OP_IMM) && wqe->length <= AR_PACKET_BYTES))
        return AR_DIRECT_UNSUITED;
    read_grant(local_qp);
    if (!(local_qp->grant.access & needed))
        return AR_DIRECT_UNSUITED;
    if ((traits & AR_OP_IMM) && !ar_ring_has_room(&pair->requests_out, AR_CACHE_LINE))
        return AR_DIRECT_LATER;

    struct access access = {local_qp, wqe, buffer, ar_remote_mr_find(pair, wqe->rkey)};
    if (!access.remote_mr)
        return needed == IBV_ACCESS_REMOTE_READ ? read_window(&access) : AR_DIRECT_UNSUITED;
    if (!ar_mkey_allows(&access.remote_mr->mkey, local_qp->grant.pd_id, needed, wqe->remote_address,
                        wqe->length))
        return AR_DIRECT_UNSUITED;
    return ar_mapped_locate(access.remote_mr, wqe->remote_address, wqe->length, &remote)
               ? access_mapped(&access, remote)
               : access_unmapped(&access);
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
    char *data = NULL;
    if (ar_mapped_locate(remote_mr, named->address, length, &data)) {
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
