/* Registering memory changes nothing about it. With --zerocopy always, a part of that holds. */
#include <linux/io_uring.h>
#include <sys/uio.h>

#include "harness/harness.h"

#define SIZE (256 * KIB)

static void only_without_adoption(void)
{
    only_anyrdma();
    if (setting_is("WAY", "mapped"))
        skip("--zerocopy always gives this promise up");
}

/* Both processes call it: new bytes go from the initiator's buffer to the target's. */
static void write_across(struct end *end)
{
    static uint64_t seed;

    seed++;
    MEET();
    if (initiator()) {
        store_bytes(end->buffer, 0, end->buffer->size, seed, 0);
        PERFORM(end, RDMA_WRITE, .length = end->buffer->size);
    } else {
        expect_bytes(end->buffer, 0, end->buffer->size, seed, 0);
    }
    MEET();
    VERIFY(end->buffer);
}

static struct end *expose(struct buffer *buffer)
{
    register_buffer(buffer, FULL_ACCESS);

    struct end *end = CONNECT(.buffer = buffer);
    warm_up(end);
    write_across(end);
    return end;
}

static void expect_same_mapping(const struct mapping *before)
{
    const struct mapping now = mapping_at((void *)before->start);

    CHECK(now.start == before->start && now.end == before->end);
    CHECK(now.inode == before->inode && strcmp(now.rights, before->rights) == 0);
}

PAIR(no_page_is_swapped)
{
    only_without_adoption();

    uint8_t *pages = map_lonely_pages(SIZE + 2 * dev.page);
    struct buffer *buffer = buffer_over(pages + dev.page, SIZE, dev.page);
    const struct mapping before = mapping_at(pages);

    expose(buffer);
    expect_same_mapping(&before);
    CHECK_EQ(counter("adopted_regions"), 0);
    DESTROY(buffer->mr);
    expect_same_mapping(&before);
}

static uint64_t locked_kib(void)
{
    return proc_field("/proc/self/status", "VmLck:", 10);
}

PAIR(locked_pages_stay_locked)
{
    struct buffer *buffer = plain_buffer(SIZE);

    only_without_adoption();
    /* A sanitizer's mlock does nothing. */
    if (syscall(SYS_mlock, buffer->bytes, SIZE))
        skip("this user may not lock memory");

    const uint64_t before_kib = locked_kib();
    expose(buffer);
    CHECK_EQ(locked_kib(), before_kib);
    DESTROY(buffer->mr);
    CHECK_EQ(locked_kib(), before_kib);
}

PAIR(raw_madvise_discards_pages)
{
    struct buffer *buffer = plain_buffer(SIZE);

    only_without_adoption();
    expose(buffer);
    CHECK_OK(syscall(SYS_madvise, buffer->bytes + SIZE / 4, SIZE / 2, MADV_DONTNEED));
    memset(buffer->shadow + SIZE / 4, 0, SIZE / 2);
    VERIFY(buffer);
}

PAIR(child_of_a_raw_clone_has_its_own_copy)
{
    struct buffer *buffer = plain_buffer(SIZE);

    only_without_adoption();
    expose(buffer);

    const long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        const bool differs = memcmp(buffer->bytes, buffer->shadow, SIZE) != 0;

        memset(buffer->bytes, 0, SIZE);
        syscall(SYS_exit_group, differs);
    }
    expect_child_success((pid_t)child);
}

static size_t resident_pages(uint8_t *pages, size_t size)
{
    unsigned char *flags = OWN(malloc(size / dev.page));
    size_t count = 0;

    CHECK_OK(mincore(pages, size, flags));
    for (size_t i = 0; i < size / dev.page; i++)
        count += flags[i] & 1;
    return count;
}

/* A device that turned busy ranges into huge pages would commit all that lies around them. */
PAIR(busy_memory_commits_no_neighbours)
{
    const size_t size = 4 * MIB;
    uint8_t *pages = map_lonely_pages(size);
    struct buffer *buffer = buffer_over(pages, MIB, 0);

    only_without_adoption();
    buffer->mr = OWN(ibv_reg_mr(dev.pd, pages, size, FULL_ACCESS));

    const size_t before = resident_pages(pages, size);
    struct end *end = CONNECT(.buffer = buffer);
    for (int i = 0; i < (dev.is_local ? 200 : 2) && initiator(); i++)
        PERFORM(end, RDMA_WRITE, .length = MIB);
    write_across(end);
    CHECK_EQ(resident_pages(pages, size), before);
}

/* The region lies in the middle, so a device that swapped its pages would split the mapping. */
static void grow_and_move(bool while_registered)
{
    const size_t size = SIZE + 2 * dev.page;
    uint8_t *pages = map_lonely_pages(size);
    uint8_t *place = lonely_address(3 * size);
    struct buffer *buffer = buffer_over(pages + dev.page, SIZE, dev.page);

    expose(buffer);
    if (!while_registered)
        DESTROY(buffer->mr);
    CHECK(mremap(pages, size, 2 * size, 0) == pages);
    VERIFY(buffer);
    CHECK(mremap(pages, 2 * size, 3 * size, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
    buffer->bytes = place + dev.page;
    if (while_registered)
        DESTROY(buffer->mr);
    CHECK(place[size] == 0 && memcmp(place + size, place + size + 1, 2 * size - 1) == 0);
}

PAIR(mremap_works_during_registration)
{
    grow_and_move(true);
}

PAIR(mremap_works_after_registration)
{
    grow_and_move(false);
}

/* An io_uring with one entry and one fixed buffer, whose pages the kernel has pinned. */
struct uring {
    int fd;
    struct io_uring_params layout;
    uint8_t *queues;
    struct io_uring_sqe *entry;
};

static struct uring pin_for_io(const struct buffer *buffer)
{
    const struct iovec range = {buffer->bytes, buffer->size};
    struct uring ring = {0};

    ring.fd = (int)syscall(SYS_io_uring_setup, 1, &ring.layout);
    if (ring.fd < 0 || !(ring.layout.features & IORING_FEAT_SINGLE_MMAP) ||
        syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_BUFFERS, &range, 1))
        skip("io_uring cannot pin a buffer here");
    ring.queues = mmap(NULL, dev.page, READ_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQ_RING);
    ring.entry = mmap(NULL, dev.page, READ_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQES);
    CHECK(ring.queues != MAP_FAILED && ring.entry != MAP_FAILED);
    return ring;
}

static void transfer_fixed(const struct uring *ring, uint8_t opcode, int file,
                           const struct buffer *buffer)
{
    const struct io_cqring_offsets *results = &ring->layout.cq_off;
    const struct io_uring_cqe *entries = (void *)(ring->queues + results->cqes);

    *ring->entry = (struct io_uring_sqe){
        .opcode = opcode, .fd = file, .addr = (uintptr_t)buffer->bytes, .len = SIZE};
    atomic_fetch_add((atomic_uint *)(ring->queues + ring->layout.sq_off.tail), 1);
    CHECK_EQ(syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);

    const unsigned head = atomic_fetch_add((atomic_uint *)(ring->queues + results->head), 1);
    CHECK_EQ(entries[head % ring->layout.cq_entries].res, SIZE);
}

/* The pinned pages must still be the ones that the program sees. */
static void expect_pin_holds(const struct uring *ring, struct buffer *buffer, uint64_t seed)
{
    const int file = new_memory_file(SIZE);

    store_bytes(buffer, 0, SIZE, seed, 0);
    transfer_fixed(ring, IORING_OP_WRITE_FIXED, file, buffer);
    memset(buffer->bytes, 0, SIZE);
    CHECK_EQ(pread(file, buffer->bytes, SIZE, 0), SIZE);
    VERIFY(buffer);
    memset(buffer->bytes, 0, SIZE);
    transfer_fixed(ring, IORING_OP_READ_FIXED, file, buffer);
    VERIFY(buffer);
    close(file);
}

static void check_and_overwrite(void *argument)
{
    const struct buffer *buffer = argument;

    VERIFY(buffer);
    memset(buffer->bytes, 0, buffer->size);
}

static void share_with_io_uring(bool pins_first)
{
    struct buffer *buffer = plain_buffer(SIZE);
    struct uring ring = pins_first ? pin_for_io(buffer) : (struct uring){0};
    struct end *end = expose(buffer);

    if (!pins_first)
        ring = pin_for_io(buffer);
    AT(expect_pin_holds(&ring, buffer, 101));
    expect_child_success(start_child(check_and_overwrite, buffer));
    VERIFY(buffer);
    AT(expect_pin_holds(&ring, buffer, 102));
    write_across(end);
    DESTROY(buffer->mr);
    AT(expect_pin_holds(&ring, buffer, 103));
    expect_child_success(start_child(check_and_overwrite, buffer));
    VERIFY(buffer);
    AT(expect_pin_holds(&ring, buffer, 104));
}

PAIR(fixed_buffer_of_io_uring_is_registered)
{
    share_with_io_uring(true);
}

PAIR(registered_buffer_is_fixed_for_io_uring)
{
    share_with_io_uring(false);
}

/* Another region over the same pages goes before, while or after the receiver takes the bytes. */
static void send_beside_a_deregistration(bool sends_with_the_older)
{
    struct end *end = CONNECT(.size = MIB);
    uint8_t *source = map_pages(MIB);
    uint64_t random = test_seed();

    for (uint64_t round = 0; round < (dev.is_local ? 40 : 4); round++) {
        const size_t length = round % 4 ? MIB : 1 + draw_below(&random, SIZE);
        const uint64_t pause_us = draw_below(&random, 300);

        note("round %ju", (uintmax_t)round);
        if (target()) {
            POST_RECV(end, round, 0, length);
            MEET();
            if (round % 2)
                sleep_us(pause_us);
            end->peer.memory.seed = round;
            EXPECT_MESSAGE(end, round, 0, length, 0);
            continue;
        }
        write_pattern(source, length, round, 0);
        struct ibv_mr *older = OWN(ibv_reg_mr(dev.pd, source, MIB, FULL_ACCESS));
        struct ibv_mr *newer = OWN(ibv_reg_mr(dev.pd, source, MIB, FULL_ACCESS));
        struct ibv_mr *kept = sends_with_the_older ? older : newer;
        struct ibv_sge sge = {(uintptr_t)source, (uint32_t)length, kept->lkey};

        MEET();
        POST(end, SEND, .list = &sge, .count = 1);
        DESTROY(sends_with_the_older ? newer : older);
        EXPECT_WC(end->send_cq, 0, SUCCESS);
        DESTROY(kept);
    }
}

PAIR(send_outlasts_an_older_region_over_its_source)
{
    send_beside_a_deregistration(false);
}

PAIR(send_outlasts_a_newer_region_over_its_source)
{
    send_beside_a_deregistration(true);
}
