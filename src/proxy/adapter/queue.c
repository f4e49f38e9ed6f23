#include "proxy/adapter/queue.h"

#include <stdlib.h>

/* 64 batches are several QPs' windows. Unreliable senders have none, so they get only half. */
static const uint32_t limits[] = {
    [AR_BATCH_UNRELIABLE] = 32, [AR_BATCH_RELIABLE] = 64, [AR_BATCH_MANAGEMENT] = 72};

static struct ar_queued_batch *find_room(struct ar_batch_queue *queue,
                                         const struct ar_batch_pieces *batch)
{
    struct ar_queued_batch *last =
        ar_container_of(queue->batches.prev, struct ar_queued_batch, node);

    if (queue->count > limits[batch->rank])
        return NULL;
    if (queue->count && last->length + batch->bytes <= AR_BATCH_BYTES &&
        last->packets + batch->packets <= AR_BATCH_PACKETS)
        return last;
    if (queue->count == limits[batch->rank] || !(last = malloc(sizeof(*last))))
        return NULL;
    last->packets = last->packet_bytes = last->length = 0;
    ar_list_append(&queue->batches, &last->node);
    queue->count++;
    return last;
}

bool ar_batch_queue_add(struct ar_batch_queue *queue, const struct ar_batch_pieces *batch)
{
    struct ar_queued_batch *last = find_room(queue, batch);

    if (!last)
        return false;
    for (const struct iovec *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        memcpy(last->bytes + last->length, piece->iov_base, piece->iov_len);
        last->length += piece->iov_len;
    }
    last->packets += batch->packets;
    last->packet_bytes += batch->packet_bytes;
    queue->bytes += batch->bytes;
    return true;
}

void ar_batch_queue_remove(struct ar_batch_queue *queue, struct ar_queued_batch *batch)
{
    queue->count--;
    queue->bytes -= batch->length;
    ar_list_remove(&batch->node);
    free(batch);
}
