/* Memory for a queue, which a parent domain may take from the program's allocator. */
#pragma once

#include "core/memory/pd.h"

struct ar_queue_memory {
    void *data;
    struct ar_pd *allocator; /* NULL if the memory is our own */
    enum ar_kind kind;
};

/* `pd` may be NULL. Returns 0 or ENOMEM. */
int ar_queue_memory_alloc(struct ar_queue_memory *memory, struct ar_pd *pd, enum ar_kind kind,
                          size_t size);
void ar_queue_memory_free(const struct ar_queue_memory *memory);
