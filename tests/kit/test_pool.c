/* The buffer pool. */
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

static struct anyrdma_pool *create_pool(const struct anyrdma_pool_options *options)
{
    struct anyrdma_pool *pool;

    assert_ok(anyrdma_pool_create(anyrdma_port_pd(port), options, &pool));
    return pool;
}

static struct anyrdma_buffer *get(struct anyrdma_pool *pool)
{
    struct anyrdma_buffer *buffer;

    assert_ok(anyrdma_pool_get(pool, &buffer));
    return buffer;
}

static struct anyrdma_pool_stats stats_of(struct anyrdma_pool *pool)
{
    struct anyrdma_pool_stats stats;

    anyrdma_pool_get_stats(pool, &stats, sizeof(stats));
    return stats;
}

static void default_layout(void **state)
{
    struct anyrdma_pool *pool = create_pool(NULL);
    const struct anyrdma_buffer *first = get(pool);
    const uintptr_t start = (uintptr_t)first->data;

    (void)state;
    assert_int_equal(start % (uintptr_t)getpagesize(), 0);
    for (size_t i = 1; i < 128; i++) {
        const struct anyrdma_buffer *buffer = get(pool);

        assert_int_equal(buffer->capacity, 2048);
        assert_int_equal((uintptr_t)buffer->data, start + i * 2048);
        assert_int_equal(buffer->lkey, first->lkey);
        assert_int_equal((uintptr_t)buffer % 64, 0);
        assert_true((uintptr_t)buffer - start >= 128 * 2048);
    }
    assert_int_equal(spy.registrations, 1);
    assert_int_not_equal(get(pool)->lkey, first->lkey);
    assert_int_equal(spy.registrations, 2);
    assert_int_equal(stats_of(pool).buffers, 256);
    assert_int_equal(stats_of(pool).registered_bytes, 256 * 2048);
    assert_int_equal(anyrdma_pool_destroy(pool), 129);
}

static void grows_to_its_cap_and_recovers(void **state)
{
    (void)state;
    for (uint32_t flags = 0; flags <= ANYRDMA_POOL_SINGLE_THREAD; flags++) {
        struct anyrdma_pool *pool =
            create_pool(OPTIONS(pool, .flags = flags, .buffer_size = 100, .initial_buffers = 2,
                                .grow_buffers = 3, .max_buffers = 7));
        struct anyrdma_buffer *buffers[7];
        struct anyrdma_buffer *none = NULL;

        for (size_t i = 0; i < 7; i++) {
            buffers[i] = get(pool);
            assert_int_equal((uintptr_t)buffers[i]->data % 64, 0);
            memset(buffers[i]->data, (int)i, buffers[i]->capacity);
        }
        assert_gives(anyrdma_pool_get(pool, &none), -ENOBUFS);
        assert_message("all 7 buffers");
        for (size_t i = 0; i < 7; i++) {
            assert_int_equal(((uint8_t *)buffers[i]->data)[99], i);
            assert_ok(anyrdma_pool_put(pool, buffers[i]));
        }
        assert_ptr_equal(get(pool), buffers[6]);
        assert_ptr_equal(get(pool), buffers[5]);

        const struct anyrdma_pool_stats stats = stats_of(pool);
        const struct anyrdma_pool_stats wanted = {7, 2, 3, 3 * (uint64_t)getpagesize(), 9, 7, 1, 0};

        assert_memory_equal(&stats, &wanted, sizeof(stats));
        assert_int_equal(anyrdma_pool_destroy(pool), 2);
    }
}

static void catches_bad_releases(void **state)
{
    (void)state;
    for (uint32_t flags = 0; flags <= ANYRDMA_POOL_SINGLE_THREAD; flags++) {
        struct anyrdma_pool *pool = create_pool(OPTIONS(pool, .flags = flags));
        struct anyrdma_pool *other = create_pool(NULL);
        struct anyrdma_buffer *buffer = get(pool);
        struct anyrdma_buffer *next = get(pool);
        struct anyrdma_buffer copy = *buffer;
        const uintptr_t unmade = (uintptr_t)buffer + 128 * ((uintptr_t)next - (uintptr_t)buffer);
        void *const strangers[] = {
            NULL, &copy, get(other), buffer->data, (char *)buffer + 64, (void *)unmade};

        for (size_t i = 0; i < ar_countof(strangers); i++) {
            assert_gives(anyrdma_pool_put(pool, strangers[i]), -EINVAL);
            assert_null(anyrdma_pool_find(pool, (uintptr_t)strangers[i]));
        }
        assert_ok(anyrdma_pool_put(pool, buffer));
        assert_gives(anyrdma_pool_put(pool, buffer), -EALREADY);
        assert_message("twice");
        assert_null(anyrdma_pool_find(pool, (uintptr_t)buffer));
        assert_ptr_equal(get(pool), buffer);
        assert_ptr_not_equal(get(pool), buffer);
        assert_int_equal(stats_of(pool).refused_puts, ar_countof(strangers) + 1);
        assert_int_equal(anyrdma_pool_destroy(pool), 3);
        assert_int_equal(anyrdma_pool_destroy(other), 1);
    }
}

static void refuses_bad_options(void **state)
{
    const struct {
        const struct anyrdma_pool_options *options;
        int status;
        const char *text;
    } cases[] = {
        {&(struct anyrdma_pool_options){.buffer_size = 1}, -EINVAL, "struct_size"},
        {OPTIONS(pool, .flags = 1 << 20), -EOPNOTSUPP, "0x100000"},
        {OPTIONS(pool, .buffer_size = UINT32_MAX), -EINVAL, "buffer_size"},
        {OPTIONS(pool, .max_buffers = UINT32_MAX), -EINVAL, "max_buffers"},
        {OPTIONS(pool, .initial_buffers = 9, .max_buffers = 8), -EINVAL, "initial_buffers"},
        {OPTIONS(pool, .placement = 3), -EINVAL, "placement"},
        {OPTIONS(pool, .numa_node = 1024), -EINVAL, "numa_node"},
        {OPTIONS(pool, .numa_node = 1, .placement = ANYRDMA_PLACE_DEVICE), -EINVAL, "numa_node"},
        {OPTIONS(pool, .access = IBV_ACCESS_ZERO_BASED), -EINVAL, "zero-based"},
        {OPTIONS(pool, .access = 1 << 25), -EOPNOTSUPP, "0x2000000"},
    };

    (void)state;
    for (size_t i = 0; i < ar_countof(cases); i++) {
        struct anyrdma_pool *pool = (void *)&cases;

        assert_gives(anyrdma_pool_create(anyrdma_port_pd(port), cases[i].options, &pool),
                     cases[i].status);
        assert_message(cases[i].text);
        assert_null(pool);
    }
}

static void structs_may_be_older_or_newer(void **state)
{
    struct {
        struct anyrdma_pool_options known;
        uint64_t future;
    } options = {{.struct_size = sizeof(options), .buffer_size = 64, .initial_buffers = 3}, 1};
    struct {
        struct anyrdma_pool_stats known;
        uint64_t future;
    } stats = {.known.in_use = 7, .future = 7};
    struct anyrdma_pool *pool;

    (void)state;
    assert_gives(anyrdma_pool_create(anyrdma_port_pd(port), &options.known, &pool), -EOPNOTSUPP);
    options.future = 0;
    pool = create_pool(&options.known);
    anyrdma_pool_get_stats(pool, &stats.known, sizeof(uint64_t));
    assert_true(stats.known.buffers == 3 && stats.known.in_use == 7);
    anyrdma_pool_get_stats(pool, &stats.known, sizeof(stats));
    assert_true(stats.known.in_use == 0 && stats.future == 0);
    anyrdma_pool_destroy(pool);

    options.known.struct_size = offsetof(struct anyrdma_pool_options, initial_buffers);
    pool = create_pool(&options.known);
    assert_int_equal(stats_of(pool).buffers, 128);
    anyrdma_pool_destroy(pool);
}

static void single_thread_mode_takes_no_lock(void **state)
{
    (void)state;
    for (uint32_t flags = 0; flags <= ANYRDMA_POOL_SINGLE_THREAD; flags++) {
        spy.locks = 0;

        struct anyrdma_pool *pool = create_pool(OPTIONS(pool, .flags = flags, .grow_buffers = 1));

        get(pool);
        assert_ok(anyrdma_pool_put(pool, get(pool)));
        assert_int_equal(spy.locks == 0, flags == ANYRDMA_POOL_SINGLE_THREAD);
        anyrdma_pool_destroy(pool);
    }
}

static bool is_shared_memfd(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    bool found = false;

    while (fgets(line, sizeof(line), maps)) {
        char *rest;
        const uintptr_t start = strtoull(line, &rest, 16);

        if (start <= (uintptr_t)address && (uintptr_t)address < strtoull(rest + 1, NULL, 16))
            found = strstr(line, " rw-s ") && strstr(line, "memfd:anyrdma-kit");
    }
    fclose(maps);
    return found;
}

static void memory_is_shareable_where_it_can_be(void **state)
{
    struct anyrdma_pool *shared = create_pool(OPTIONS(pool, .grow_buffers = 1));
    struct anyrdma_pool *private = create_pool(OPTIONS(pool, .flags = ANYRDMA_POOL_PRIVATE_MEMORY));
    struct rlimit limit;

    (void)state;
    assert_true(is_shared_memfd(get(shared)->data));
    assert_true(is_shared_memfd(get(shared)->data));
    assert_false(is_shared_memfd(get(private)->data));

    assert_ok(getrlimit(RLIMIT_FSIZE, &limit));
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, limit.rlim_max}));

    const struct anyrdma_buffer *beyond_limit = get(shared);

    assert_ok(setrlimit(RLIMIT_FSIZE, &limit));
    assert_false(is_shared_memfd(beyond_limit->data));
    anyrdma_pool_destroy(shared);
    anyrdma_pool_destroy(private);
}

/* anyrdma0 keeps an O_PATH descriptor of its own, through which nothing can be read or mapped. */
static bool holds_a_pools_file(void)
{
    for (int fd = 0; fd < 256; fd++) {
        char path[32];
        char target[64] = "";

        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "memfd:anyrdma-kit") &&
            !(fcntl(fd, F_GETFL) & O_PATH))
            return true;
    }
    return false;
}

static void a_child_has_no_buffers(void **state)
{
    (void)state;
    for (uint32_t flags = 0; flags <= ANYRDMA_POOL_PRIVATE_MEMORY;
         flags += ANYRDMA_POOL_PRIVATE_MEMORY) {
        struct anyrdma_pool *pool =
            create_pool(OPTIONS(pool, .flags = flags, .access = IBV_ACCESS_REMOTE_WRITE));
        char *data = memcpy(get(pool)->data, "kept", 5);

        assert_int_equal(holds_a_pools_file(), !flags);
        assert_ok(msync(data, 1, MS_ASYNC));

        const pid_t child = fork();

        if (!child) {
            assert_gives(msync(data, 1, MS_ASYNC), -1);
            assert_false(holds_a_pools_file());
            _exit((int)anyrdma_pool_destroy(pool));
        }
        await_peer(child);
        assert_string_equal(data, "kept");
        assert_int_equal(anyrdma_pool_destroy(pool), 1);
    }
}

static void places_memory_on_a_node(void **state)
{
    struct anyrdma_pool *pool;
    unsigned int node;
    int policy;

    (void)state;
    anyrdma_pool_destroy(create_pool(OPTIONS(pool, .placement = ANYRDMA_PLACE_DEVICE)));
    assert_true(anyrdma_pool_create(
                    anyrdma_port_pd(port),
                    OPTIONS(pool, .placement = ANYRDMA_PLACE_NODE, .numa_node = 1023), &pool) < 0);
    assert_message("NUMA node 1023");
    assert_true(
        anyrdma_pool_create(anyrdma_port_pd(port), OPTIONS(pool, .numa_node = 1022), &pool) < 0);
    assert_message("NUMA node 1022");
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0)) {
        print_message("this kernel or sandbox has no NUMA policies\n");
        return;
    }
    assert_ok(syscall(SYS_getcpu, NULL, &node, NULL));
    pool = create_pool(OPTIONS(pool, .placement = ANYRDMA_PLACE_NODE, .numa_node = node));
    assert_ok(syscall(SYS_get_mempolicy, &policy, NULL, 0, get(pool)->data, MPOL_F_ADDR));
    assert_int_equal(policy, MPOL_BIND);
    anyrdma_pool_destroy(pool);
}

static struct anyrdma_pool *busy_pool;

static void *release_and_get(void *buffer)
{
    assert_ok(anyrdma_pool_put(busy_pool, buffer));
    return get(busy_pool);
}

static struct anyrdma_buffer *held_elsewhere;

/* The other thread would never finish if the registration ran under a lock that it needs. */
static void use_pool_from_another_thread(void)
{
    pthread_t thread;
    void *result;

    assert_ok(pthread_create(&thread, NULL, release_and_get, held_elsewhere));
    assert_ok(pthread_join(thread, &result));
    assert_ptr_equal(result, held_elsewhere);
    assert_int_equal(stats_of(busy_pool).puts, 1);
}

static void registers_outside_the_lock(void **state)
{
    (void)state;
    busy_pool = create_pool(OPTIONS(pool, .grow_buffers = 1));
    held_elsewhere = get(busy_pool);
    spy.before_registering = use_pool_from_another_thread;
    assert_ptr_not_equal(get(busy_pool), held_elsewhere);
    assert_int_equal(stats_of(busy_pool).puts, 1);
    anyrdma_pool_destroy(busy_pool);
}

enum {
    THREADS = 11, /* more than the pool has free lists */
    HELD = 3,
};

static struct anyrdma_buffer *_Atomic passed_on;

static void *churn(void *argument)
{
    uint64_t seed = (uintptr_t)argument;

    for (int round = 0; round < 3000; round++) {
        struct anyrdma_buffer *buffers[HELD];
        const size_t count = 1 + next_random(&seed) % HELD;

        for (size_t i = 0; i < count; i++) {
            buffers[i] = get(busy_pool);
            *(volatile uint64_t *)buffers[i]->data = seed + i;
        }
        for (size_t i = 0; i < count; i++) {
            assert_int_equal(*(volatile uint64_t *)buffers[i]->data, seed + i);
            assert_ok(anyrdma_pool_put(busy_pool, atomic_exchange(&passed_on, buffers[i])));
        }
    }
    return NULL;
}

/* The cap is exactly what they can hold, so a buffer that a search misses is an error. */
static void threads_share_a_pool(void **state)
{
    pthread_t threads[THREADS];

    (void)state;
    busy_pool = create_pool(OPTIONS(pool, .grow_buffers = 2, .max_buffers = THREADS * HELD + 1));
    passed_on = get(busy_pool);
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_ok(pthread_create(&threads[i], NULL, churn, (void *)i));
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(pthread_join(threads[i], NULL));
    assert_int_equal(anyrdma_pool_destroy(busy_pool), 1);
}

int run_pool_tests(void)
{
    const struct CMUnitTest tests[] = {
        TEST(default_layout),
        TEST(grows_to_its_cap_and_recovers),
        TEST(catches_bad_releases),
        TEST(refuses_bad_options),
        TEST(structs_may_be_older_or_newer),
        TEST(single_thread_mode_takes_no_lock),
        TEST(memory_is_shareable_where_it_can_be),
        TEST(a_child_has_no_buffers),
        TEST(places_memory_on_a_node),
        TEST(registers_outside_the_lock),
        TEST(threads_share_a_pool),
    };

    return cmocka_run_group_tests_name("pool", tests, NULL, NULL);
}
