/*
 * An adapter reads a datagram within microseconds of its posting, and programs come to rely on it:
 * UCX reuses the buffer of one that it no longer cares about. First contact with a process can take
 * milliseconds, so the datagrams that wait for it are copied meanwhile.
 */
#include <stdlib.h>

#include "link/local/connection.h"

struct copy {
    struct ar_list node;
    uint32_t index; /* in the send queue */
    char bytes[];
};

static struct copy *to_copy(struct ar_list *node)
{
    return ar_container_of(node, struct copy, node);
}

static void discard(struct copy *copy)
{
    ar_list_remove(&copy->node);
    free(copy);
}

/* A request that cannot be copied is read, or found faulty, when its turn comes. */
static void copy_request(struct ar_connection *connection, uint32_t index)
{
    const struct ar_qp *qp = connection->qp;
    const struct ar_wqe *wqe = ar_sq_at(&qp->sq, index);
    struct ar_buffer buffer;

    if ((wqe->flags & IBV_SEND_INLINE) || wqe->length > qp->max_message ||
        ar_buffer_resolve(&buffer, wqe->sges, wqe->sge_count, qp->pd_id, 0))
        return;

    struct copy *copy = malloc(sizeof(*copy) + wqe->length);
    if (copy && ar_buffer_gather(&buffer, 0, copy->bytes, wqe->length)) {
        copy->index = index;
        ar_list_append(&connection->copies, &copy->node);
    } else {
        free(copy);
    }
}

void ar_copies_take(struct ar_connection *connection)
{
    const struct ar_sq *sq = &connection->qp->sq;
    uint32_t index = sq->next;

    if (!ar_list_empty(&connection->copies) &&
        !ar_position_before(to_copy(connection->copies.prev)->index, index))
        index = to_copy(connection->copies.prev)->index + 1;
    for (; index != sq->posted; index++)
        copy_request(connection, index);
}

char *ar_copies_find(struct ar_connection *connection)
{
    const uint32_t next = connection->qp->sq.next;

    ar_list_for_each(struct copy, copy, &connection->copies, node) {
        if (!ar_position_before(copy->index, next))
            return copy->index == next ? copy->bytes : NULL;
        discard(copy);
    }
    return NULL;
}

void ar_copies_free(struct ar_connection *connection)
{
    ar_list_for_each(struct copy, copy, &connection->copies, node)
        discard(copy);
}
