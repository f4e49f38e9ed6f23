/* The memory of ibv_alloc_buf. It is shared so that peers can map it, but acts as private. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "base/intervals.h"

/* What a program holds as a struct ibv_buf. */
struct ar_buf {
    struct ar_interval handle; /* its own address */
    const struct ibv_pd *pd;
    void *memory;
    size_t size;
    uint32_t generation; /* a forked child has a private copy */
};

/* Returns the memory, or NULL and errno. */
void *ar_buf_alloc(const struct ibv_pd *pd, size_t size, struct ar_buf **handle);
void ar_buf_free(struct ar_buf *buf);

/* struct ibv_buf is opaque, so only our index can tell ours from libibverbs' own. */
bool ar_buf_is_ours(const struct ar_buf *buf);

/* Takes ar_process.bufs_lock, and copies them for the child. */
void ar_bufs_prepare_fork(void);
