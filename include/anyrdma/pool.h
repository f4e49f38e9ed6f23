/*
 * A pool of registered buffers of one size.
 *
 * Buffers lie in page-aligned regions with one registration each, and their descriptors lie
 * elsewhere, so that no transfer can overwrite one. A thread gets back the buffer that it released
 * last, which is the likeliest to be in its cache. The pool grows on demand and never shrinks. A
 * forked child has no mapping of the buffers.
 *
 * Threads: every pool function but anyrdma_pool_destroy() is thread-safe, unless the pool was made
 * with ANYRDMA_POOL_SINGLE_THREAD. A buffer belongs to one thread at a time, and any thread may
 * release it.
 */
#ifndef ANYRDMA_POOL_H
#define ANYRDMA_POOL_H

#include <anyrdma/common.h>

#define ANYRDMA_POOL_MAX_BUFFER_SIZE (UINT32_C(1) << 31)
#define ANYRDMA_POOL_MAX_BUFFERS (UINT32_C(1) << 22)

struct anyrdma_pool;

/* The visible part of a descriptor. Only a pool makes one, and only `context` may be changed. */
struct anyrdma_buffer {
    void *data; /* aligned to 64 bytes */
    void *context;
    uint32_t capacity;
    uint32_t lkey;
    uint32_t rkey;
};

enum anyrdma_pool_flags {
    /* The caller uses the pool from one thread at a time, and the pool has no locks. */
    ANYRDMA_POOL_SINGLE_THREAD = 1 << 0,
    /* Private memory in place of a memfd, which costs a descriptor but lets anyrdma map it. */
    ANYRDMA_POOL_PRIVATE_MEMORY = 1 << 1,
};

enum anyrdma_placement {
    ANYRDMA_PLACE_DEFAULT = 0, /* by the process's NUMA policy; as the next if `numa_node` is set */
    ANYRDMA_PLACE_NODE = 1,    /* on `numa_node` and nowhere else */
    ANYRDMA_PLACE_DEVICE = 2,  /* near the device, if it has a node and that has room */
};

struct anyrdma_pool_options {
    size_t struct_size;
    uint32_t flags;           /* enum anyrdma_pool_flags */
    uint32_t buffer_size;     /* default 2,048 */
    uint32_t initial_buffers; /* default: grow_buffers */
    uint32_t grow_buffers;    /* in each later region; default 128 */
    uint32_t max_buffers;     /* default 65,536, or initial_buffers if that is more */
    uint32_t access;          /* enum ibv_access_flags, in addition to IBV_ACCESS_LOCAL_WRITE */
    uint32_t placement;       /* enum anyrdma_placement */
    uint32_t numa_node;
};

struct anyrdma_pool_stats {
    uint64_t buffers; /* made so far */
    uint64_t in_use;
    uint64_t regions;
    uint64_t registered_bytes;
    uint64_t gets;
    uint64_t puts;
    uint64_t failed_gets;
    uint64_t refused_puts;
};

/* `pd` must outlive the pool. IBV_ACCESS_ZERO_BASED and IBV_ACCESS_HUGETLB are refused. */
ANYRDMA_API int anyrdma_pool_create(struct ibv_pd *pd, const struct anyrdma_pool_options *options,
                                    struct anyrdma_pool **pool);

/*
 * Frees everything, and returns how many buffers had not been released. No request on a buffer may
 * be outstanding: destroy the QPs first.
 */
ANYRDMA_API size_t anyrdma_pool_destroy(struct anyrdma_pool *pool);

/* -ENOBUFS if all of max_buffers are in use, or the error of growing. The pool stays usable. */
ANYRDMA_API int anyrdma_pool_get(struct anyrdma_pool *pool, struct anyrdma_buffer **buffer);

/* -EALREADY if the buffer is free, and -EINVAL if it is not this pool's. Neither does harm. */
ANYRDMA_API int anyrdma_pool_put(struct anyrdma_pool *pool, struct anyrdma_buffer *buffer);

/* The buffer behind a completion's wr_id, or NULL if that is no buffer of this pool's in use. */
ANYRDMA_API struct anyrdma_buffer *anyrdma_pool_find(struct anyrdma_pool *pool, uint64_t wr_id);

ANYRDMA_API void anyrdma_pool_get_stats(struct anyrdma_pool *pool, struct anyrdma_pool_stats *stats,
                                        size_t stats_size);

/*
 * These build a signalled request for the first `length` bytes of a buffer, or return NULL if it
 * holds fewer. The request lies in the descriptor until the next of these calls. Before posting
 * it, the caller may chain it or change any field but wr_id.
 */
ANYRDMA_API struct ibv_send_wr *anyrdma_buffer_prepare_send(struct anyrdma_buffer *buffer,
                                                            size_t length);
ANYRDMA_API struct ibv_send_wr *anyrdma_buffer_prepare_write(struct anyrdma_buffer *buffer,
                                                             size_t length, uint64_t remote_address,
                                                             uint32_t rkey);
ANYRDMA_API struct ibv_send_wr *anyrdma_buffer_prepare_read(struct anyrdma_buffer *buffer,
                                                            size_t length, uint64_t remote_address,
                                                            uint32_t rkey);

/* Likewise a receive, for the whole buffer. */
ANYRDMA_API struct ibv_recv_wr *anyrdma_buffer_prepare_receive(struct anyrdma_buffer *buffer);

#endif
