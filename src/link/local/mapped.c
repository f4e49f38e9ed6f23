#include "link/local/mapped.h"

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

bool ar_mapped_atomic(struct ar_local_qp *local_qp, const struct ar_remote_mr *remote_mr,
                      const struct ar_wqe *wqe, char *remote, uint64_t *original)
{
    const struct ar_ring_pair *pair = local_qp->pair;
    const uint64_t va = remote_mr->pages.va + (uint64_t)(remote - remote_mr->pages.local);

    if ((va | wqe->remote_address) % sizeof(*original))
        return false;
    ar_store_relaxed(&pair->mine->atomic_va, va);
    if (!ar_mapped_enter(local_qp, pair, remote_mr, AR_WAY_MAPPED_ATOMIC, false))
        return false;

    const bool applied =
        ar_atomic_apply(wqe->opcode, remote, wqe->atomic.compare_add, wqe->atomic.swap, original);
    return ar_mapped_leave(pair, remote_mr)
               ? applied
               : applied && came_before_swap(local_qp, remote, *original);
}
