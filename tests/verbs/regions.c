/* Memory regions: registration, other addresses, re-registration, device memory, the null region.
 */
#include "harness/harness.h"

#define SIZE (64 * KIB)

/* Both processes call it: data goes each way, and the target has no other say. */
static void write_and_read(struct end *end, struct buffer *buffer, size_t offset)
{
    if (initiator()) {
        warm_up(end);
        PERFORM(end, RDMA_WRITE, .local = 3, .remote = 1, .length = 9000);
        PERFORM(end, RDMA_READ, .local = SIZE / 2, .remote = 10000, .length = 9000);
        expect_from_peer(end, SIZE / 2, 9000, offset + 10000);
    } else {
        warm_up(end);
        expect_bytes(buffer, offset + 1, 9000, end->peer.memory.seed, 3);
    }
    MEET();
    VERIFY(buffer);
}

SOLO(memory_that_is_not_there_or_not_writable)
{
    static const size_t sizes[] = {3, 1000};

    for (size_t i = 0; i < ar_countof(sizes); i++) {
        const size_t size = sizes[i] * dev.page;
        uint8_t *pages = map_pages(size);
        uint8_t *middle = pages + dev.page;

        note("%zu pages", sizes[i]);
        CHECK_OK(mprotect(middle, dev.page, PROT_READ));
        CHECK_REFUSED(ibv_reg_mr(dev.pd, pages, size, IBV_ACCESS_LOCAL_WRITE), EFAULT);
        DESTROY(OWN(ibv_reg_mr(dev.pd, pages, size, IBV_ACCESS_REMOTE_READ)));
        CHECK_OK(mprotect(middle, dev.page, PROT_NONE));
        CHECK(!dev.is_anyrdma || (!ibv_reg_mr(dev.pd, pages, size, 0) && errno == EFAULT));
        CHECK_OK(munmap(middle, dev.page));
        CHECK_REFUSED(ibv_reg_mr(dev.pd, pages, size, 0), EFAULT);
        CHECK_REFUSED(ibv_reg_mr(dev.pd, pages + 1, dev.page, FULL_ACCESS), EFAULT);
    }
    CHECK_REFUSED(ibv_reg_mr(dev.pd, NULL, dev.page, 0), EFAULT);
}

SOLO(bad_sizes_and_flags)
{
    uint8_t *page = map_pages(dev.page);

    CHECK_REFUSED(ibv_reg_mr(dev.pd, page, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(dev.pd, page, 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(dev.pd, page, 8, 1 << 15), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(dev.pd, page, SIZE_MAX, 0), EINVAL);
    CHECK_REFUSED(ibv_reg_mr(dev.pd, page, SIZE_MAX - (uintptr_t)page + 2, 0), EINVAL);
    /* Optional flags are ignored by a device that does not know them. */
    OWN(ibv_reg_mr(dev.pd, page, 8, IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_OPTIONAL_FIRST << 3));
}

PAIR(constant_stack_and_static_memory)
{
    static const char constant[] = "lies in a read-only segment";
    static uint8_t in_data[SIZE];
    uint8_t on_stack[SIZE];
    struct buffer *buffers[] = {buffer_over(in_data + 8, SIZE - 16, 8),
                                buffer_over(on_stack + 8, SIZE - 16, 8)};
    struct end *end = CONNECT();

    for (size_t i = 0; i < ar_countof(buffers); i++) {
        register_buffer(buffers[i], FULL_ACCESS);
        share(end, initiator() ? remote_of(end->buffer) : remote_of(buffers[i]));
        write_and_read(end, buffers[i], 0);
        DESTROY(buffers[i]->mr);
        forget_buffer(buffers[i]);
    }

    const struct ibv_mr *mr =
        OWN(ibv_reg_mr(dev.pd, (void *)constant, sizeof(constant), IBV_ACCESS_REMOTE_READ));
    share(end, (struct remote){(uintptr_t)constant, 0, mr->rkey});
    PERFORM(end, RDMA_READ, .length = sizeof(constant));
    memcpy(end->buffer->shadow, constant, sizeof(constant));
}

static struct buffer *shared_buffer(int fd, off_t offset)
{
    const size_t size = SIZE + 2 * dev.page;

    CHECK(fd < 0 || ftruncate(fd, offset + (off_t)size) == 0);
    uint8_t *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                          MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);
    CHECK(pages != MAP_FAILED);
    return buffer_over(pages + dev.page, SIZE, dev.page);
}

PAIR(memory_that_is_shared_already)
{
    const int kept = memfd_create("kept", MFD_CLOEXEC);
    const int closed = memfd_create("closed", MFD_CLOEXEC);
    struct buffer *buffers[] = {shared_buffer(kept, 3 * (off_t)dev.page), shared_buffer(closed, 0),
                                shared_buffer(-1, 0)};
    struct end *end = CONNECT();
    uint8_t in_file[100];

    close(closed);
    for (size_t i = 0; i < ar_countof(buffers); i++) {
        register_buffer(buffers[i], FULL_ACCESS);
        share(end, initiator() ? remote_of(end->buffer) : remote_of(buffers[i]));
        write_and_read(end, buffers[i], 0);
    }
    CHECK_EQ(pread(kept, in_file, sizeof(in_file), 4 * (off_t)dev.page), sizeof(in_file));
    CHECK(memcmp(in_file, buffers[0]->shadow, sizeof(in_file)) == 0);
}

PAIR(overlapping_regions_outlive_each_other)
{
    struct end *end = CONNECT();
    struct buffer *buffer = new_buffer(SIZE);
    struct ibv_mr *inner = OWN(ibv_reg_mr(dev.pd, buffer->bytes + 8192, SIZE / 2, FULL_ACCESS));

    CHECK(inner->rkey != buffer->mr->rkey && inner->lkey != buffer->mr->lkey);
    CHECK(inner->addr == buffer->bytes + 8192 && inner->length == SIZE / 2 && inner->pd == dev.pd);
    if (initiator())
        share(end, remote_of(end->buffer));
    else
        share(end, (struct remote){(uintptr_t)inner->addr, buffer->seed, inner->rkey});
    write_and_read(end, buffer, 8192);
    DESTROY(buffer->mr);
    store_bytes(buffer, 0, SIZE, buffer->seed, 0);
    write_and_read(end, buffer, 8192);
}

static void use_region_at(struct buffer *buffer, uint64_t iova)
{
    struct end *end = CONNECT();

    share(end, initiator() ? remote_of(end->buffer)
                           : (struct remote){iova, buffer->seed, buffer->mr->rkey});
    write_and_read(end, buffer, 0);

    /* Local keys take the same addresses. */
    struct ibv_sge sge = {iova + 30000, 100, buffer->mr->lkey};
    if (target()) {
        PERFORM(end, RDMA_WRITE, .list = &sge, .count = 1);
        MEET();
    } else {
        expect_from_peer(end, 0, 100, 30000);
        MEET();
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .remote = SIZE - 1, .length = 2);
    }
}

PAIR(region_with_an_iova)
{
    const uint64_t iova = UINT64_C(0xfedc000000000000);
    struct buffer *buffer = plain_buffer(SIZE);

    buffer->mr = OWN(ibv_reg_mr_iova(dev.pd, buffer->bytes, SIZE, iova, FULL_ACCESS));
    use_region_at(buffer, iova);
}

PAIR(zero_based_region)
{
    struct buffer *buffer = plain_buffer(SIZE);

    register_buffer(buffer, FULL_ACCESS | IBV_ACCESS_ZERO_BASED);
    use_region_at(buffer, 0);
}

static void reregister(struct ibv_mr *mr, int flags, struct ibv_pd *pd, struct buffer *buffer,
                       int access)
{
    const int result =
        ibv_rereg_mr(mr, flags, pd, buffer ? buffer->bytes : NULL, buffer ? SIZE : 0, access);

    NEED(result == 0 || errno != EOPNOTSUPP, "re-registration");
    CHECK_OK(result);
}

PAIR(reregistration_moves_a_region)
{
    struct end *end = CONNECT();
    struct buffer *from = new_buffer(SIZE);
    struct buffer *to = plain_buffer(SIZE);

    share(end, initiator() ? remote_of(end->buffer) : remote_of(from));
    write_and_read(end, from, 0);
    reregister(from->mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, to, 0);
    to->mr = from->mr;
    CHECK(to->mr->addr == to->bytes && to->mr->length == SIZE);
    share(end, initiator() ? remote_of(end->buffer) : remote_of(to));
    write_and_read(end, to, 0);
    share(end, remote_of(from));
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .length = SIZE);
}

PAIR(reregistration_changes_rights_and_pd)
{
    struct ibv_pd *other = OWN(ibv_alloc_pd(dev.context));
    struct end *end = CONNECT();
    struct ibv_mr *mr = end->buffer->mr;

    warm_up(end);
    reregister(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, FULL_ACCESS & ~IBV_ACCESS_REMOTE_WRITE);
    share(end, remote_of(end->buffer));
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .length = SIZE);
    reconnect(end);
    if (target()) {
        reregister(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0);
        CHECK(mr->pd == other);
        CHECK_EQ(try_destroy(other), EBUSY);
    }
    share(end, remote_of(end->buffer));
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_READ, .length = SIZE);
    reconnect(end);
    reregister(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, dev.pd, NULL, FULL_ACCESS);
    DESTROY(other);
    share(end, remote_of(end->buffer));
    write_and_read(end, end->buffer, 0);
}

PAIR(refused_reregistration_leaves_the_region)
{
    struct end *end = CONNECT();
    struct ibv_mr *mr = end->buffer->mr;
    const int move = IBV_REREG_MR_CHANGE_TRANSLATION;

    CHECK_EQ(ibv_rereg_mr(mr, 1 << 9, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    CHECK_EQ(ibv_rereg_mr(mr, move, NULL, NULL, SIZE, 0), IBV_REREG_MR_ERR_INPUT);
    CHECK_EQ(ibv_rereg_mr(mr, move, NULL, mr->addr, 0, 0), IBV_REREG_MR_ERR_INPUT);
    CHECK_EQ(ibv_rereg_mr(mr, move, NULL, mr->addr, SIZE, FULL_ACCESS), IBV_REREG_MR_ERR_INPUT);
    write_and_read(end, end->buffer, 0);
    /* libibverbs refuses those by itself, and leaves these to the kernel. */
    CHECK_EQ(ibv_rereg_mr(mr, 0, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_CMD);
    CHECK_EQ(ibv_rereg_mr(mr, move, NULL, (void *)4096, SIZE, 0), IBV_REREG_MR_ERR_CMD);
    CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
             IBV_REREG_MR_ERR_CMD);
}

SOLO(null_region_does_not_hold_its_pd)
{
    struct ibv_pd *pd = OWN(ibv_alloc_pd(dev.context));
    struct ibv_mr *null = ibv_alloc_null_mr(pd);

    NEED(null, "null region");
    OWN(null);
    DESTROY(pd);
}

PAIR(null_region_gives_zeros_and_swallows_writes)
{
    struct ibv_mr *null = ibv_alloc_null_mr(dev.pd);

    NEED(null, "null region");
    OWN(null);
    struct end *end = CONNECT();
    struct ibv_sge list[] = {
        sge_of(end->buffer, 0, 10), {0x1234, 9000, null->lkey}, sge_of(end->buffer, 10, 10)};

    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .list = list, .count = 3, .remote = 20000);
        PERFORM(end, SEND, .local = 100, .length = 9020);
        PERFORM(end, RDMA_READ, .list = list, .count = 3, .remote = 40000);
        expect_from_peer(end, 0, 10, 40000);
        expect_from_peer(end, 10, 10, 49010);
        return;
    }
    expect_from_peer(end, 20000, 10, 0);
    memset(end->buffer->shadow + 20010, 0, 9000);
    expect_from_peer(end, 29010, 10, 10);
    CHECK_OK(post_recv_list(end, 1, list, 3));
    CHECK_EQ(EXPECT_WC(end->recv_cq, 1, SUCCESS).byte_len, 9020);
    expect_from_peer(end, 0, 10, 100);
    expect_from_peer(end, 10, 10, 9110);
}

PAIR(null_region_is_closed_to_peers)
{
    struct ibv_mr *null = ibv_alloc_null_mr(dev.pd);

    NEED(null, "null region");
    OWN(null);
    struct end *end = CONNECT();
    share(end, (struct remote){0x1000, 0, null->lkey});
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_READ, .length = 8);
}

static struct ibv_dm *new_device_memory(size_t length)
{
    NEED(dev.attr.max_dm_size >= length, "device memory");
    return OWN(ibv_alloc_dm(dev.context, &(struct ibv_alloc_dm_attr){.length = length}));
}

PAIR(device_memory_carries_traffic)
{
    const size_t start = 4096 + 64;
    struct ibv_dm *dm = new_device_memory(SIZE);
    struct buffer *copy = plain_buffer(SIZE);
    struct ibv_mr *mr =
        OWN(ibv_reg_dm_mr(dev.pd, dm, start, 30000, FULL_ACCESS | IBV_ACCESS_ZERO_BASED));
    struct end *end = CONNECT();

    CHECK_OK(ibv_memcpy_to_dm(dm, 0, copy->bytes, SIZE));
    share(end, initiator() ? remote_of(end->buffer) : (struct remote){0, copy->seed, mr->rkey});
    warm_up(end);
    if (initiator()) {
        PERFORM(end, RDMA_WRITE, .local = 3, .remote = 1, .length = 19000);
        PERFORM(end, RDMA_READ, .local = 30000, .remote = 20000, .length = 10000);
        expect_from_peer(end, 30000, 10000, start + 20000);
        POST_RECV(end, 1, 50000, 500);
        EXPECT_MESSAGE(end, 1, 50000, 500, start + 25000);
    } else {
        PERFORM(end, SEND, .list = &(struct ibv_sge){25000, 500, mr->lkey}, .count = 1);
        expect_bytes(copy, start + 1, 19000, end->peer.memory.seed, 3);
    }
    MEET();
    if (initiator())
        PERFORM_FAILS(end, REM_ACCESS_ERR, RDMA_WRITE, .remote = 1, .length = 30000);
    MEET();
    CHECK_OK(ibv_memcpy_from_dm(copy->bytes, dm, 0, SIZE));
}

SOLO(device_memory_refusals)
{
    struct ibv_dm *dm = new_device_memory(1000);
    struct ibv_alloc_dm_attr attr = {0};
    uint8_t bytes[8] = {0};

    CHECK_REFUSED(ibv_alloc_dm(dev.context, &attr), EINVAL);
    attr = (struct ibv_alloc_dm_attr){.length = 8, .comp_mask = 1};
    CHECK_REFUSED(ibv_alloc_dm(dev.context, &attr), EINVAL);
    attr = (struct ibv_alloc_dm_attr){.length = SIZE_MAX};
    CHECK(!ibv_alloc_dm(dev.context, &attr));
    CHECK_EQ(ibv_memcpy_to_dm(dm, 2, bytes, 4), EINVAL);
    CHECK_EQ(ibv_memcpy_from_dm(bytes, dm, 4, 7), EINVAL);
    CHECK_EQ(ibv_memcpy_to_dm(dm, 996, bytes, 8), EFAULT);
    CHECK_EQ(ibv_memcpy_from_dm(bytes, dm, UINT64_MAX - 3, 8), EFAULT);
    CHECK_REFUSED(ibv_reg_dm_mr(dev.pd, dm, 0, 1000, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(ibv_reg_dm_mr(dev.pd, dm, 4, 1000, IBV_ACCESS_ZERO_BASED), EINVAL);
    OWN(ibv_reg_dm_mr(dev.pd, dm, 0, 1000, IBV_ACCESS_ZERO_BASED));
    CHECK_EQ(try_destroy(dm), EBUSY);
}

/* The table of keys grows twice, after the peer has mapped it. */
PAIR(late_regions_of_thousands_are_reached_like_the_first)
{
    struct end *end = CONNECT(.size = MIB);
    const struct remote first = end->peer.memory;
    const char *way = way_counter();

    only_anyrdma();
    warm_up(end);
    for (size_t count = 0; count < 18000;) {
        for (size_t i = 0; target() && i < 9000; i++)
            OWN(ibv_reg_mr(dev.pd, &dev, sizeof(dev), 0));
        count += 9000;

        struct buffer *late = new_buffer(MIB);
        share(end, remote_of(late));
        if (target()) {
            expect_bytes(late, 0, MIB / 2, first.seed, 0);
        } else {
            const uint64_t before = way ? counter(way) : 0;

            do
                PERFORM(end, RDMA_WRITE, .length = MIB / 2);
            while (way && counter(way) == before);
        }
        MEET();
    }
    share(end, remote_of(end->buffer));
    CHECK_ALIVE(end);
}
