/*
 * Reaching a peer's memory through our mapping of its pages. The caller has checked the request
 * against the QP's grant and the cached key. These raise `busy`, check that neither has changed,
 * copy, and lower it: see direct.h.
 */
#pragma once

#include "core/memory/atomic.h"
#include "link/local/local_qp.h"
#include "link/local/remote_mrs.h"

/* Our address for a range that a request names. False unless all of it is mapped. */
AR_INLINE bool ar_mapped_locate(const struct ar_remote_mr *remote_mr, uint64_t address,
                                uint64_t length, char **remote)
{
    const uint64_t offset = address - remote_mr->pages_iova;

    /* Mapped pages lie within their region, so this checks its bounds too. */
    if (!ar_range_within(offset, length, 0, remote_mr->pages.length))
        return false;
    *remote = remote_mr->pages.local + offset;
    return true;
}

AR_INLINE bool ar_is_still_granted(const struct ar_local_qp *local_qp,
                                   const struct ar_remote_mr *remote_mr)
{
    return ar_load_acquire(local_qp->grant.record) == local_qp->grant.word &&
           ar_load_acquire(&remote_mr->record->version) == remote_mr->mkey.version;
}

/* False, with `busy` cleared again, if the owner has changed the QP or the key. */
AR_INLINE bool ar_mapped_enter(const struct ar_local_qp *local_qp, const struct ar_ring_pair *pair,
                               const struct ar_remote_mr *remote_mr, enum ar_way way, bool reads)
{
    ar_store_release(&pair->mine->busy, remote_mr->busy +
                                            (union ar_busy){.way = way - AR_WAY_MAPPED}.word +
                                            local_qp->busy_qpn);
    /* A read must not pass the QP's earlier write either. */
    if (reads || remote_mr->needs_fence)
        ar_full_fence();
    atomic_signal_fence(memory_order_seq_cst);
    if (ar_likely(ar_is_still_granted(local_qp, remote_mr) &&
                  !(ar_load_relaxed(pair->remote_life) & FUTEX_OWNER_DIED)))
        return true;
    ar_store_release(&pair->mine->busy, 0);
    pair->mine->overtaken = 0;
    return false;
}

/* False if we were stopped half-way, and the owner took its pages back meanwhile. */
AR_INLINE bool ar_mapped_leave(const struct ar_ring_pair *pair,
                               const struct ar_remote_mr *remote_mr)
{
    struct ar_side *mine = pair->mine;

    /* Pairs with the owner's load: it then sees all that we wrote. */
    ar_store_release(&mine->busy, 0);
    atomic_signal_fence(memory_order_seq_cst);
    if (ar_likely(!ar_load_relaxed(&mine->overtaken)))
        return true;
    mine->overtaken = 0;
    return remote_mr->record->version == remote_mr->mkey.version;
}

/* A write from one piece of ordinary memory, or a read into one. False if it must be repeated. */
AR_INLINE bool ar_mapped_copy(const struct ar_local_qp *local_qp, const struct ar_ring_pair *pair,
                              const struct ar_remote_mr *remote_mr, char *local, char *remote,
                              uint32_t length, bool writes)
{
    if (!ar_mapped_enter(local_qp, pair, remote_mr, AR_WAY_MAPPED, !writes))
        return false;
    if (ar_likely(ar_copy_mapped(writes ? remote : local, writes ? local : remote, length, writes)))
        return ar_mapped_leave(pair, remote_mr);
    ar_mapped_leave(pair, remote_mr);
    return false;
}

/* False if it has not run, or if the QP has given up since nobody knows. */
bool ar_mapped_atomic(struct ar_local_qp *local_qp, const struct ar_remote_mr *remote_mr,
                      const struct ar_wqe *wqe, char *remote, uint64_t *original);
