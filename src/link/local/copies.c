#include "link/local/copies.h"

#include <stdlib.h>

#include "core/queue/sq_complete.h"
#include "link/local/ring.h"

struct copy {
    struct ar_list node;
    uint32_t index; /* in the send queue */
    char bytes[];
};

/* A request that cannot be copied is read, or found faulty, when its turn comes. */
static void copy_request(struct ar_list *copies, const struct ar_qp *qp, uint32_t index)
{
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, index);
    struct ar_buffer buffer;

    if ((wqe->flags & IBV_SEND_INLINE) || wqe->length > qp->max_message ||
        ar_buffer_resolve(qp->device, &buffer, wqe->sges, wqe->sge_count, qp->pd_id, 0))
        return;

    struct copy *copy = malloc(sizeof(*copy) + wqe->length);
    if (copy && ar_buffer_gather(&buffer, 0, copy->bytes, wqe->length)) {
        copy->index = index;
        ar_list_append(copies, &copy->node);
    } else {
        free(copy);
    }
}

void ar_copies_take(struct ar_list *copies, const struct ar_qp *qp)
{
    const struct ar_sq *sq = &qp->sq;
    uint32_t index = sq->next;

    if (!ar_list_empty(copies)) {
        const uint32_t last = ar_container_of(copies->prev, struct copy, node)->index;
        index = ar_position_before(last, index) ? index : last + 1;
    }
    for (; index != sq->posted; index++)
        copy_request(copies, qp, index);
}

char *ar_copies_find(struct ar_list *copies, const struct ar_qp *qp)
{
    const uint32_t next = qp->sq.next;

    ar_list_for_each(struct copy, copy, copies, node) {
        if (!ar_position_before(copy->index, next))
            return copy->index == next ? copy->bytes : NULL;
        ar_list_remove(&copy->node);
        free(copy);
    }
    return NULL;
}

void ar_copies_free(struct ar_list *copies)
{
    ar_list_for_each(struct copy, copy, copies, node)
        free(copy);
}
