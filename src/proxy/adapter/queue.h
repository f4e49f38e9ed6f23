/* The batches that wait for a host's connection or its credits. Small ones are merged meanwhile. */
#pragma once

#include "base/list.h"
#include "proxy/adapter/batch.h"

struct ar_queued_batch {
    struct ar_list node;
    size_t packets;
    size_t packet_bytes;
    size_t length;
    uint8_t bytes[AR_BATCH_BYTES];
};

struct ar_batch_queue {
    struct ar_list batches;
    uint32_t count;
    size_t bytes;
};

static inline void ar_batch_queue_init(struct ar_batch_queue *queue)
{
    *queue = (struct ar_batch_queue){.batches = AR_LIST_INIT(queue->batches)};
}

/* False if the queue is too full for its rank, or there is no memory. */
bool ar_batch_queue_add(struct ar_batch_queue *queue, const struct ar_batch_pieces *batch);

/* `batch` is in the queue. Frees it. */
void ar_batch_queue_remove(struct ar_batch_queue *queue, struct ar_queued_batch *batch);
