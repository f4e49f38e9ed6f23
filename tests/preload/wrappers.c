/* What the wrappers add to the core: old and recent forms of verbs, and discarded memory. */
#include <dlfcn.h>

#include "harness/harness.h"

/* Found by name, since the system's libibverbs may be too old to have them. */
#define VERB(type, name, ...) ((type(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

SOLO(exported_query_port_writes_48_bytes)
{
    union {
        struct ibv_port_attr attr;
        uint8_t bytes[64];
    } out;

    memset(&out, 0xee, sizeof(out));
    CHECK_OK(VERB(int, ibv_query_port, void *, uint8_t, void *)(dev.context, PORT, &out));
    CHECK_EQ(out.attr.link_layer, dev.port.link_layer);
    for (size_t i = 48; i < sizeof(out); i++)
        CHECK_EQ(out.bytes[i], 0xee);
}

SOLO(buffers_can_be_registered)
{
    __auto_type reg = VERB(struct ibv_mr *, ibv_reg_buf_mr, void *, void *, void *, size_t, int);
    struct ibv_pd *other = OWN(ibv_alloc_pd(dev.context));
    struct end *end = NEW_END();
    void *handle = NULL;
    uint8_t *bytes = VERB(void *, ibv_alloc_buf, void *, size_t, void **)(dev.pd, 5000, &handle);

    CHECK(bytes);
    CHECK_REFUSED(reg(other, handle, bytes, 5000, FULL_ACCESS), EINVAL);
    CHECK_REFUSED(reg(dev.pd, handle, bytes + 1, 5000, FULL_ACCESS), EINVAL);
    CHECK_FAILS(VERB(int, ibv_export_buf_dmabuf_fd, void *)(handle), ENODATA);

    struct ibv_mr *mr = OWN(reg(dev.pd, handle, bytes + 8, 4000, FULL_ACCESS));
    join_ends(end, end);
    end->peer.memory = (struct remote){.addr = (uintptr_t)bytes + 8, .rkey = mr->rkey};
    PERFORM(end, RDMA_WRITE, .length = 4000);
    CHECK_PATTERN(bytes + 8, 4000, end->buffer->seed, 0);
    DESTROY(mr);
    VERB(void, ibv_free_buf, void *)(handle);
    CHECK_FAILS(msync(bytes, 1, MS_ASYNC), ENOMEM);
}

static void check_and_overwrite(void *argument)
{
    const struct buffer *buffer = argument;

    VERIFY(buffer);
    memset(buffer->bytes, 0, buffer->size);
}

PAIR(buffers_are_mapped_by_peers_and_copied_for_children)
{
    void *handle = NULL;
    uint8_t *bytes = VERB(void *, ibv_alloc_buf, void *, size_t, void **)(dev.pd, MIB, &handle);
    struct buffer *buffer = buffer_over(bytes, MIB, 0);

    register_buffer(buffer, FULL_ACCESS);
    CHECK_EQ(counter("adopted_regions"), 0);
    struct end *end = CONNECT(.buffer = buffer);
    while (initiator() && !counter("mapped_requests"))
        PERFORM(end, RDMA_WRITE, .length = MIB / 2);
    if (target())
        expect_from_peer(end, 0, MIB / 2, 0);
    MEET();
    expect_child_success(start_child(check_and_overwrite, buffer));
    VERIFY(buffer);
}

SOLO(missing_features_are_refused)
{
    __auto_type query_speed = VERB(int, ibv_query_port_speed, void *, uint32_t, uint64_t *);
    const struct end *end = NEW_END();
    uint64_t scratch[16] = {0};

    CHECK_EQ(VERB(int, ibv_query_ece, void *, void *)(end->qp, scratch), EOPNOTSUPP);
    CHECK_REFUSED(VERB(void *, ibv_alloc_dmah, void *, void *)(dev.context, scratch), EOPNOTSUPP);
    CHECK_REFUSED(ibv_import_pd(dev.context, 0), EOPNOTSUPP);
    CHECK(query_speed(dev.context, PORT, scratch) == 0 && scratch[0] >= 25);
    CHECK_EQ(query_speed(dev.context, PORT + 256, scratch), EINVAL);

    /* This one has no wrapper, and so goes the way of a verb that is yet to be invented. */
    errno = 0;
    ibv_unimport_pd(dev.pd);
    CHECK_EQ(errno, EOPNOTSUPP);
}

SOLO(discarded_pages_read_as_zero)
{
    uint8_t *pages = map_pages(MIB);

    memset(pages, 1, MIB);
    OWN(ibv_reg_mr(dev.pd, pages, MIB, FULL_ACCESS));
    CHECK_EQ(counter("adopted_regions"), 1);
    CHECK_OK(madvise(pages, MIB / 2, MADV_DONTNEED));
    for (size_t i = 0; i < MIB; i++)
        CHECK_EQ(pages[i], i >= MIB / 2);
}
