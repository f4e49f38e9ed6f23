/*
 * The buffer pool. Descriptors form one array, for which address space is reserved up to the cap,
 * so that arithmetic alone tells whether a pointer is one of them. Free buffers are on a few LIFO
 * lists, each with its own lock. A thread keeps to one list, and takes over another when its own is
 * empty, so threads that release what they got share no cache line.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kit/arena.h"
#include "kit/fork.h"

#define FREE_LISTS 8

struct descriptor {
    _Alignas(AR_CACHE_LINE) struct anyrdma_buffer buffer;
    struct descriptor *next_free;
    _Atomic bool in_use;
    struct ibv_sge sge;
    union {
        struct ibv_send_wr send;
        struct ibv_recv_wr receive;
    };
};

#define to_descriptor(pointer) ar_container_of(pointer, struct descriptor, buffer)

struct free_list {
    /* Two lines, because CPUs prefetch them in pairs. */
    _Alignas(2 * AR_CACHE_LINE) struct descriptor *top;
    uint64_t gets;
    uint64_t puts;
    pthread_mutex_t lock;
};

struct anyrdma_pool {
    struct descriptor *descriptors;
    _Atomic size_t count; /* of descriptors that are set up */
    bool single_thread;
    _Atomic uintptr_t list_owners[FREE_LISTS];
    struct free_list lists[FREE_LISTS];

    pthread_mutex_t growth_lock; /* never taken while a free list is locked */
    struct anyrdma_pool_options options;
    uint32_t generation;
    struct ar_arena arena;
    struct ar_list regions;
    _Atomic uint64_t region_count;
    _Atomic uint64_t registered_bytes;
    _Atomic uint64_t failed_gets;
    _Atomic uint64_t refused_puts;
};

static void lock(const struct anyrdma_pool *pool, pthread_mutex_t *mutex)
{
    if (!pool->single_thread)
        pthread_mutex_lock(mutex);
}

static void unlock(const struct anyrdma_pool *pool, pthread_mutex_t *mutex)
{
    if (!pool->single_thread)
        pthread_mutex_unlock(mutex);
}

static void lock_lists(struct anyrdma_pool *pool)
{
    for (size_t i = 0; i < FREE_LISTS; i++)
        lock(pool, &pool->lists[i].lock);
}

static void unlock_lists(struct anyrdma_pool *pool)
{
    for (size_t i = 0; i < FREE_LISTS; i++)
        unlock(pool, &pool->lists[i].lock);
}

/* The first threads each claim a free list. Later ones share, by a hash. */
static struct free_list *own_list(struct anyrdma_pool *pool)
{
    if (pool->single_thread)
        return &pool->lists[0];

    const uintptr_t self = (uintptr_t)pthread_self();

    for (size_t i = 0; i < FREE_LISTS; i++) {
        uintptr_t owner = ar_load_relaxed(&pool->list_owners[i]);

        if (owner == self ||
            (!owner && atomic_compare_exchange_strong(&pool->list_owners[i], &owner, self)))
            return &pool->lists[i];
    }
    return &pool->lists[(self * UINT64_C(0x9e3779b97f4a7c15) >> 40) % FREE_LISTS];
}

AR_INLINE bool pop(struct free_list *list, struct anyrdma_buffer **buffer)
{
    struct descriptor *descriptor = list->top;

    if (ar_unlikely(!descriptor))
        return false;
    list->top = descriptor->next_free;
    list->gets++;
    ar_store_relaxed(&descriptor->in_use, true);
    *buffer = &descriptor->buffer;
    return true;
}

AR_INLINE void push(struct free_list *list, struct descriptor *descriptor)
{
    descriptor->next_free = list->top;
    list->top = descriptor;
    list->puts++;
}

/* With every free list locked, no buffer can slip past the search. */
static bool pop_anywhere(struct anyrdma_pool *pool, struct free_list *own,
                         struct anyrdma_buffer **buffer)
{
    lock_lists(pool);
    for (size_t i = 0; i < FREE_LISTS && !own->top; i++) {
        own->top = pool->lists[i].top;
        pool->lists[i].top = NULL;
    }

    const bool found = pop(own, buffer);

    unlock_lists(pool);
    return found;
}

/* Adds a region of `count` buffers. No free list is locked during the registration. */
static int grow(struct anyrdma_pool *pool, struct free_list *list, size_t count)
{
    const size_t stride = ar_align_up(pool->options.buffer_size, AR_CACHE_LINE);
    const size_t made = ar_load_relaxed(&pool->count);
    struct descriptor *first = &pool->descriptors[made];
    struct ar_region *region;
    const int status = ar_arena_allocate(&pool->arena, stride * count, &region);

    if (status)
        return status;
    ar_list_append(&pool->regions, &region->node);
    for (size_t i = 0; i < count; i++) {
        first[i].buffer = (struct anyrdma_buffer){
            .data = region->data + i * stride,
            .capacity = pool->options.buffer_size,
            .lkey = region->mr->lkey,
            .rkey = region->mr->rkey,
        };
        first[i].next_free = &first[i + 1];
    }
    ar_add_relaxed(&pool->region_count, 1);
    ar_add_relaxed(&pool->registered_bytes, region->size);
    /* Pairs with the load in descriptor_at(). */
    ar_store_release(&pool->count, made + count);

    lock(pool, &list->lock);
    first[count - 1].next_free = list->top;
    list->top = first;
    unlock(pool, &list->lock);
    return 0;
}

AR_COLD static int get_from_empty_list(struct anyrdma_pool *pool, struct free_list *list,
                                       struct anyrdma_buffer **buffer)
{
    int status = 0;

    if (pop_anywhere(pool, list, buffer))
        return 0;
    lock(pool, &pool->growth_lock);
    while (!status && !pop_anywhere(pool, list, buffer)) {
        const size_t room = pool->options.max_buffers - ar_load_relaxed(&pool->count);

        if (room)
            status = grow(pool, list, ar_min(room, pool->options.grow_buffers));
        else
            status = ar_fail(ENOBUFS, "all %u buffers of the pool are in use",
                             pool->options.max_buffers);
    }
    if (status) {
        ar_add_relaxed(&pool->failed_gets, 1);
        *buffer = NULL;
    }
    unlock(pool, &pool->growth_lock);
    return status;
}

AR_NOINLINE static int get_shared(struct anyrdma_pool *pool, struct anyrdma_buffer **buffer)
{
    struct free_list *list = own_list(pool);

    pthread_mutex_lock(&list->lock);

    const bool found = pop(list, buffer);

    pthread_mutex_unlock(&list->lock);
    return found ? 0 : get_from_empty_list(pool, list, buffer);
}

int anyrdma_pool_get(struct anyrdma_pool *pool, struct anyrdma_buffer **buffer)
{
    if (!pool->single_thread)
        return get_shared(pool, buffer);
    return pop(pool->lists, buffer) ? 0 : get_from_empty_list(pool, pool->lists, buffer);
}

AR_INLINE struct descriptor *descriptor_at(struct anyrdma_pool *pool, uint64_t address)
{
    const uint64_t offset = address - (uintptr_t)pool->descriptors;
    const uint64_t index = offset / sizeof(struct descriptor);

    if (index >= ar_load_acquire(&pool->count) || offset % sizeof(struct descriptor))
        return NULL;
    return &pool->descriptors[index];
}

AR_COLD static int refuse_put(struct anyrdma_pool *pool, const void *buffer, bool foreign)
{
    atomic_fetch_add(&pool->refused_puts, 1);
    if (foreign)
        return ar_fail(EINVAL, "%p is not a buffer of this pool", buffer);
    return ar_fail(EALREADY, "buffer %p was released twice", buffer);
}

AR_NOINLINE static int put_shared(struct anyrdma_pool *pool, struct descriptor *descriptor)
{
    if (!atomic_exchange_explicit(&descriptor->in_use, false, memory_order_relaxed))
        return refuse_put(pool, descriptor, false);

    struct free_list *list = own_list(pool);

    pthread_mutex_lock(&list->lock);
    push(list, descriptor);
    pthread_mutex_unlock(&list->lock);
    return 0;
}

int anyrdma_pool_put(struct anyrdma_pool *pool, struct anyrdma_buffer *buffer)
{
    struct descriptor *descriptor = descriptor_at(pool, (uintptr_t)buffer);

    if (ar_unlikely(!descriptor))
        return refuse_put(pool, buffer, true);
    if (!pool->single_thread)
        return put_shared(pool, descriptor);
    if (ar_unlikely(!ar_load_relaxed(&descriptor->in_use)))
        return refuse_put(pool, buffer, false);
    ar_store_relaxed(&descriptor->in_use, false);
    push(pool->lists, descriptor);
    return 0;
}

struct anyrdma_buffer *anyrdma_pool_find(struct anyrdma_pool *pool, uint64_t wr_id)
{
    struct descriptor *descriptor = descriptor_at(pool, wr_id);

    return descriptor && ar_load_relaxed(&descriptor->in_use) ? &descriptor->buffer : NULL;
}

void anyrdma_pool_get_stats(struct anyrdma_pool *pool, struct anyrdma_pool_stats *stats,
                            size_t stats_size)
{
    struct anyrdma_pool_stats ours = {0};

    lock_lists(pool);
    for (size_t i = 0; i < FREE_LISTS; i++) {
        ours.gets += pool->lists[i].gets;
        ours.puts += pool->lists[i].puts;
    }
    unlock_lists(pool);
    ours.in_use = ours.gets - ours.puts;
    ours.buffers = ar_load_relaxed(&pool->count);
    ours.regions = ar_load_relaxed(&pool->region_count);
    ours.registered_bytes = ar_load_relaxed(&pool->registered_bytes);
    ours.failed_gets = ar_load_relaxed(&pool->failed_gets);
    ours.refused_puts = ar_load_relaxed(&pool->refused_puts);
    ar_struct_export(stats, stats_size, &ours, sizeof(ours));
}

static int check_access(uint32_t access)
{
    /* The first would change the buffers' addresses, and the second is untrue of their pages. */
    if (access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB))
        return ar_fail(EINVAL, "a pool's access cannot be zero-based or for huge pages");
    /* Verbs drops the optional flags that it does not know. */
    return ar_check_flags(access & IBV_ACCESS_OPTIONAL_RANGE, IBV_ACCESS_RELAXED_ORDERING);
}

static int read_options(struct anyrdma_pool_options *options,
                        const struct anyrdma_pool_options *given)
{
    const int status = ar_struct_import(options, sizeof(*options), given);

    if (status)
        return status;
    options->buffer_size = options->buffer_size ?: 2048;
    options->grow_buffers = options->grow_buffers ?: 128;
    options->max_buffers = options->max_buffers ?: ar_max(65536, options->initial_buffers);
    options->initial_buffers =
        options->initial_buffers ?: ar_min(options->grow_buffers, options->max_buffers);
    if (ar_check_range("buffer_size", options->buffer_size, 1, ANYRDMA_POOL_MAX_BUFFER_SIZE) ||
        ar_check_range("max_buffers", options->max_buffers, 1, ANYRDMA_POOL_MAX_BUFFERS) ||
        ar_check_range("initial_buffers", options->initial_buffers, 1, options->max_buffers) ||
        ar_check_range("placement", options->placement, 0, ANYRDMA_PLACE_DEVICE) ||
        ar_check_range("numa_node", options->numa_node, 0, AR_MAX_NUMA_NODES - 1))
        return -EINVAL;
    if (options->numa_node && options->placement == ANYRDMA_PLACE_DEVICE)
        return ar_fail(EINVAL, "numa_node and ANYRDMA_PLACE_DEVICE exclude each other");
    if (options->numa_node)
        options->placement = ANYRDMA_PLACE_NODE;
    return ar_check_flags(options->flags, ANYRDMA_POOL_SINGLE_THREAD | ANYRDMA_POOL_PRIVATE_MEMORY)
               ?: check_access(options->access);
}

static size_t descriptor_bytes(const struct anyrdma_pool *pool)
{
    return pool->options.max_buffers * sizeof(struct descriptor);
}

static int set_up(struct anyrdma_pool *pool, struct ibv_pd *pd)
{
    const struct anyrdma_pool_options *options = &pool->options;

    pool->single_thread = options->flags & ANYRDMA_POOL_SINGLE_THREAD;
    ar_list_init(&pool->regions);
    pthread_mutex_init(&pool->growth_lock, NULL);
    for (size_t i = 0; i < FREE_LISTS; i++)
        pthread_mutex_init(&pool->lists[i].lock, NULL);
    pool->arena = (struct ar_arena){
        .pd = pd,
        .access = options->access,
        .shareable = !(options->flags & ANYRDMA_POOL_PRIVATE_MEMORY),
        .fd = -1,
        .numa_node = options->placement == ANYRDMA_PLACE_NODE ? (int)options->numa_node : -1,
        .numa_strict = options->placement == ANYRDMA_PLACE_NODE,
    };
    if (options->placement == ANYRDMA_PLACE_DEVICE)
        pool->arena.numa_node = ar_device_numa_node(pd->context->device);
    pool->descriptors = mmap(NULL, descriptor_bytes(pool), PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pool->descriptors == MAP_FAILED)
        return ar_fail_system(errno, "cannot map %u buffer descriptors", options->max_buffers);
    return grow(pool, own_list(pool), options->initial_buffers);
}

int anyrdma_pool_create(struct ibv_pd *pd, const struct anyrdma_pool_options *options,
                        struct anyrdma_pool **pool)
{
    struct anyrdma_pool_options checked;
    uint32_t generation;
    int status = read_options(&checked, options);

    *pool = NULL;
    if (status)
        return status;
    if (!pd)
        return ar_fail(EINVAL, "a pool needs a protection domain");
    status = ar_fork_watch(&generation);
    if (status)
        return status;

    struct anyrdma_pool *made = aligned_alloc(_Alignof(struct anyrdma_pool), sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a pool");
    *made = (struct anyrdma_pool){.options = checked, .generation = generation};
    status = set_up(made, pd);
    if (status)
        anyrdma_pool_destroy(made);
    else
        *pool = made;
    return status;
}

size_t anyrdma_pool_destroy(struct anyrdma_pool *pool)
{
    size_t leaked = 0;

    if (!pool || ar_fork_is_inherited(pool->generation))
        return 0;
    for (size_t i = 0; i < FREE_LISTS; i++) {
        leaked += pool->lists[i].gets - pool->lists[i].puts;
        pthread_mutex_destroy(&pool->lists[i].lock);
    }
    ar_list_for_each(struct ar_region, region, &pool->regions, node)
        ar_region_free(region);
    ar_arena_finish(&pool->arena);
    if (pool->descriptors != MAP_FAILED)
        munmap(pool->descriptors, descriptor_bytes(pool));
    pthread_mutex_destroy(&pool->growth_lock);
    free(pool);
    return leaked;
}

static struct ibv_send_wr *prepare(struct anyrdma_buffer *buffer, enum ibv_wr_opcode opcode,
                                   size_t length, uint64_t remote_address, uint32_t rkey)
{
    struct descriptor *descriptor = to_descriptor(buffer);

    if (length > buffer->capacity) {
        ar_set_error(EMSGSIZE, "%zu bytes do not fit a buffer of %u", length, buffer->capacity);
        return NULL;
    }
    descriptor->sge = (struct ibv_sge){(uintptr_t)buffer->data, (uint32_t)length, buffer->lkey};
    descriptor->send = (struct ibv_send_wr){
        .wr_id = (uintptr_t)buffer,
        .sg_list = &descriptor->sge,
        .num_sge = length != 0, /* some adapters read an entry of length 0 as 2 GiB */
        .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {remote_address, rkey},
    };
    return &descriptor->send;
}

struct ibv_send_wr *anyrdma_buffer_prepare_send(struct anyrdma_buffer *buffer, size_t length)
{
    return prepare(buffer, IBV_WR_SEND, length, 0, 0);
}

struct ibv_send_wr *anyrdma_buffer_prepare_write(struct anyrdma_buffer *buffer, size_t length,
                                                 uint64_t remote_address, uint32_t rkey)
{
    return prepare(buffer, IBV_WR_RDMA_WRITE, length, remote_address, rkey);
}

struct ibv_send_wr *anyrdma_buffer_prepare_read(struct anyrdma_buffer *buffer, size_t length,
                                                uint64_t remote_address, uint32_t rkey)
{
    return prepare(buffer, IBV_WR_RDMA_READ, length, remote_address, rkey);
}

struct ibv_recv_wr *anyrdma_buffer_prepare_receive(struct anyrdma_buffer *buffer)
{
    struct descriptor *descriptor = to_descriptor(buffer);

    descriptor->sge = (struct ibv_sge){(uintptr_t)buffer->data, buffer->capacity, buffer->lkey};
    descriptor->receive =
        (struct ibv_recv_wr){.wr_id = (uintptr_t)buffer, .sg_list = &descriptor->sge, .num_sge = 1};
    return &descriptor->receive;
}
