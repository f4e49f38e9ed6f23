/* Registered memory stays the program's own, even where the device shares its pages with peers. */
#include <sys/resource.h>

#include "harness/harness.h"

#define SIZE (1024 * KIB)

/* Both processes call it. Afterwards the initiator has had every chance to map the buffer. */
static struct end *expose(struct buffer *buffer)
{
    const uint64_t before = dev.is_local ? counter("adopted_regions") : 0;

    register_buffer(buffer, FULL_ACCESS);
    if (dev.is_local && buffer->guard == dev.page)
        CHECK_EQ(counter("adopted_regions") - before, setting_is("WAY", "mapped"));
    VERIFY(buffer);

    struct end *end = CONNECT(.buffer = buffer);
    warm_up(end);
    if (initiator())
        PERFORM(end, RDMA_WRITE, .local = 1, .length = SIZE / 2);
    else
        expect_from_peer(end, 0, SIZE / 2, 1);
    MEET();
    VERIFY(buffer);
    return end;
}

static void expect_zeros(struct buffer *buffer, size_t offset, size_t length)
{
    memset(buffer->shadow + offset, 0, length);
    VERIFY(buffer);
}

static void overwrite(void *argument)
{
    const struct buffer *buffer = argument;

    VERIFY(buffer);
    memset(buffer->bytes, 0, buffer->size);
}

PAIR(deregistered_memory_is_private_again)
{
    struct buffer *buffer = plain_buffer(SIZE);

    expose(buffer);
    DESTROY(buffer->mr);
    VERIFY(buffer);
    expect_child_success(start_child(overwrite, buffer));
    VERIFY(buffer);
    CHECK_OK(syscall(SYS_madvise, buffer->bytes, SIZE, MADV_DONTNEED));
    expect_zeros(buffer, 0, SIZE);
}

PAIR(discarded_pages_read_as_zeros)
{
    struct buffer *buffer = plain_buffer(SIZE);

    expose(buffer);
    CHECK_OK(madvise(buffer->bytes + SIZE / 4, SIZE / 2, MADV_DONTNEED));
    expect_zeros(buffer, SIZE / 4, SIZE / 2);
    DESTROY(buffer->mr);
    CHECK_OK(madvise(buffer->bytes, SIZE / 4, MADV_FREE));
    store_bytes(buffer, 0, SIZE / 4, 5, 0);
}

PAIR(realloc_keeps_the_bytes_of_a_registered_block)
{
    uint8_t *block = malloc(SIZE);
    struct buffer *buffer = buffer_over(block, SIZE, 0);

    expose(buffer);
    forget_buffer(buffer);
    buffer->bytes = realloc(block, 8 * SIZE);
    CHECK(buffer->bytes);
    write_pattern(buffer->bytes + SIZE, 7 * SIZE, 3, 0);
    VERIFY(buffer);
    DESTROY(buffer->mr);
    VERIFY(buffer);
    CHECK_PATTERN(buffer->bytes + SIZE, 7 * SIZE, 3, 0);
    expect_child_success(start_child(overwrite, buffer));
    VERIFY(buffer);
    free(buffer->bytes);
}

PAIR(mapping_grows_and_moves_while_registered)
{
    struct buffer *buffer = buffer_over(map_pages(SIZE), SIZE, 0);
    uint8_t *place = map_pages(4 * SIZE);

    expose(buffer);
    buffer->bytes = mremap(buffer->bytes, SIZE, 4 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place);
    CHECK(buffer->bytes == place);
    CHECK_EQ(place[SIZE] | place[4 * SIZE - 1], 0);
    write_pattern(place + SIZE, 3 * SIZE, 3, 0);
    expect_child_success(start_child(overwrite, buffer));
    DESTROY(buffer->mr);
    CHECK_PATTERN(place + SIZE, 3 * SIZE, 3, 0);
}

PAIR(block_is_freed_and_reused_before_deregistration)
{
    uint8_t *block = malloc(SIZE);
    struct buffer *buffer = buffer_over(block, SIZE, 0);

    expose(buffer);
    forget_buffer(buffer);
    free(block);
    block = OWN(calloc(1, SIZE));
    CHECK(block[0] == 0 && memcmp(block, block + 1, SIZE - 1) == 0);
    buffer_over(block, SIZE, 0);
    DESTROY(buffer->mr);
}

PAIR(new_pages_in_the_middle_survive_deregistration)
{
    struct buffer *buffer = plain_buffer(SIZE);
    uint8_t *middle = buffer->bytes + SIZE / 4;

    expose(buffer);
    CHECK(mmap(middle, SIZE / 2, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
               -1, 0) == middle);
    store_bytes(buffer, SIZE / 4, SIZE / 2, 5, 0);
    DESTROY(buffer->mr);
}

PAIR(protection_survives_deregistration)
{
    struct buffer *buffer = plain_buffer(SIZE);
    const int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);

    expose(buffer);
    CHECK_OK(mprotect(buffer->bytes, SIZE / 4, PROT_READ));
    CHECK_OK(mprotect(buffer->bytes + SIZE / 2, SIZE / 4, PROT_NONE));
    DESTROY(buffer->mr);
    CHECK_FAILS(syscall(SYS_read, zeros, buffer->bytes, 1), EFAULT);
    CHECK_FAILS(syscall(SYS_read, zeros, buffer->bytes + SIZE / 2, 1), EFAULT);
    CHECK_OK(mprotect(buffer->bytes, SIZE, PROT_READ | PROT_WRITE));
}

SOLO(bytes_survive_a_deregistration_without_memory)
{
    struct buffer *buffer = new_buffer(SIZE);
    struct rlimit before;

    if (SANITIZED)
        skip("a sanitizer needs memory of its own");
    CHECK_OK(getrlimit(RLIMIT_DATA, &before));
    CHECK_OK(setrlimit(RLIMIT_DATA, &(struct rlimit){dev.page, before.rlim_max}));
    const int error = try_destroy(buffer->mr);
    CHECK_OK(setrlimit(RLIMIT_DATA, &before));
    CHECK_OK(error);
    VERIFY(buffer);
}

struct tally {
    volatile uint64_t *words;
    uint64_t rounds;
    atomic_bool started;
    atomic_bool stop;
};

static void *count_in_every_page(void *argument)
{
    struct tally *tally = argument;

    for (; !tally->stop; tally->rounds++) {
        for (size_t offset = 0; offset < SIZE; offset += dev.page)
            tally->words[offset / 8]++;
        tally->started = true;
    }
    return NULL;
}

static void count_during(bool registration)
{
    struct tally tally = {.words = (uint64_t *)map_pages(SIZE)};
    void *pages = (void *)tally.words;
    struct ibv_mr *mr = registration ? NULL : OWN(ibv_reg_mr(dev.pd, pages, SIZE, FULL_ACCESS));
    pthread_t thread = 0;

    CHECK_OK(pthread_create(&thread, NULL, count_in_every_page, &tally));
    AWAIT(tally.started);
    DESTROY(mr ?: OWN(ibv_reg_mr(dev.pd, pages, SIZE, FULL_ACCESS)));
    tally.stop = true;
    CHECK_OK(pthread_join(thread, NULL));
    for (size_t offset = 0; offset < SIZE; offset += dev.page)
        CHECK_EQ(tally.words[offset / 8], tally.rounds);
}

SOLO(another_threads_stores_survive_registration)
{
    if (setting_is("WAY", "mapped"))
        skip("--zerocopy always gives this promise up");
    for (int i = 0; i < 5; i++)
        count_during(true);
}

SOLO(another_threads_stores_survive_deregistration)
{
    for (int i = 0; i < 5; i++)
        count_during(false);
}

SOLO(large_region_is_not_committed)
{
    const size_t size = 1024 * MIB;

    only_anyrdma();
    const uint64_t before_kib = proc_field("/proc/self/status", "VmRSS:", 10);
    OWN(ibv_reg_mr(dev.pd, map_pages(size), size, FULL_ACCESS));
    CHECK(proc_field("/proc/self/status", "VmRSS:", 10) < before_kib + size / KIB / 4);
}

SOLO(many_registrations_leave_nothing_behind)
{
    struct buffer *buffer = new_buffer(4 * dev.page);

    DESTROY(buffer->mr);

    const size_t descriptors = proc_entries("/proc/self/fd", NULL);
    for (size_t i = 0; i < 200; i++) {
        struct ibv_mr *mr = OWN(ibv_reg_mr(dev.pd, buffer->bytes, buffer->size, FULL_ACCESS));

        store_bytes(buffer, i, 9, i, 0);
        DESTROY(mr);
    }
    CHECK_EQ(proc_entries("/proc/self/fd", NULL), descriptors);
}
