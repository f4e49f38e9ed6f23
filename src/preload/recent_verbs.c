/*
 * Verbs that rdma-core added after version 44. One binary serves every version, so their types are
 * declared here, whatever headers it is built with.
 */
#include "core/memory/buf.h"
#include "preload/rate.h"
#include "preload/runtime/wrapper.h"

/* struct ibv_mr_init_attr and the bits of its mask. */
struct region_attr {
    size_t length;
    int access;
    uint64_t mask;
    uint64_t iova;
    void *addr;
    int fd;
    uint64_t fd_offset;
    void *dma_handle;
    const struct ar_buf *buffer;
};

enum {
    REGION_IOVA = 1 << 0,
    REGION_ADDR = 1 << 1,
    REGION_BUFFER = 1 << 5,
};

AR_HOOK(void, ibv_free_buf, struct ar_buf *buffer)
{
    if (ar_buf_is_ours(buffer))
        ar_buf_free(buffer);
    else if (AR_REAL(ibv_free_buf))
        AR_REAL(ibv_free_buf)(buffer);
}

static int check_region(const struct ibv_pd *pd, const struct region_attr *attr)
{
    if (attr->mask & ~(uint64_t)(REGION_IOVA | REGION_ADDR | REGION_BUFFER))
        return ar_decline(EOPNOTSUPP, "ibv_reg_mr_ex: DMA buffers and handles are not supported");
    if (!(attr->mask & REGION_ADDR))
        return ar_refuse(EINVAL, "ibv_reg_mr_ex: comp_mask lacks IBV_REG_MR_MASK_ADDR");
    if (!(attr->mask & REGION_BUFFER))
        return 0;

    const struct ar_buf *buffer = attr->buffer;
    if (!ar_buf_is_ours(buffer) || buffer->pd != pd)
        return ar_refuse(EINVAL, "cannot register a buffer that was allocated for another PD");
    if (!ar_range_within((uintptr_t)attr->addr, attr->length, (uintptr_t)buffer->memory,
                         buffer->size))
        return ar_refuse(EINVAL, "cannot register %zu bytes at %p: the buffer is %zu bytes at %p",
                         attr->length, attr->addr, buffer->size, buffer->memory);
    return 0;
}

static struct ibv_mr *register_region(struct ibv_pd *pd, const struct region_attr *attr)
{
    const int error = check_region(pd, attr);

    if (error)
        return AR_FAIL(struct ibv_mr *, error);
    return ar_verbs_of(pd->context)
        ->reg_mr_iova2(pd, attr->addr, attr->length,
                       attr->mask & REGION_IOVA ? attr->iova : (uintptr_t)attr->addr,
                       (unsigned int)attr->access);
}

static int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
    struct ibv_port_attr attr;
    const int error = ar_verbs_of(context)->query_port(context, (uint8_t)ar_min(port, UINT8_MAX),
                                                       &attr, sizeof(attr));

    if (!error)
        *speed = ar_rate_of(&ar_device_of(context)->config.identity).tenths_of_gbps;
    return error;
}

/* clang-format off */
AR_VERB(void *, ibv_alloc_buf, (struct ibv_pd *pd, size_t size, struct ar_buf **handle),
        (pd, size, handle), ar_is_ours(pd->context), ar_buf_alloc(pd, size, handle))
AR_VERB(int, ibv_export_buf_dmabuf_fd, (struct ar_buf *buffer), (buffer), ar_buf_is_ours(buffer),
        (errno = ENODATA, -1))
AR_VERB(struct ibv_mr *, ibv_reg_mr_ex, (struct ibv_pd *pd, struct region_attr *attr), (pd, attr),
        ar_is_ours(pd->context), register_region(pd, attr))
AR_VERB(struct ibv_mr *, ibv_reg_buf_mr,
        (struct ibv_pd *pd, struct ar_buf *buffer, void *addr, size_t length, int access),
        (pd, buffer, addr, length, access), ar_is_ours(pd->context),
        register_region(pd, &(struct region_attr){.length = length, .access = access, .addr = addr,
                                                  .mask = REGION_ADDR | REGION_BUFFER,
                                                  .buffer = buffer}))
AR_VERB(int, ibv_query_port_speed, (struct ibv_context *context, uint32_t port, uint64_t *speed),
        (context, port, speed), ar_is_ours(context), query_port_speed(context, port, speed))
AR_VERB(int, ibv_dm_export_dmabuf_fd, (struct ibv_dm *dm), (dm), ar_is_ours(dm->context),
        (errno = EOPNOTSUPP, -1))

AR_REFUSED_VERB(void *, ibv_alloc_dmah, (struct ibv_context *context, void *attr), (context, attr),
                context)
AR_REFUSED_VERB(int, _ibv_query_comp_cntr_caps,
                (struct ibv_context *context, void *caps, size_t size), (context, caps, size),
                context)
AR_REFUSED_VERB(void *, ibv_create_comp_cntr, (struct ibv_context *context, void *attr),
                (context, attr), context)
AR_REFUSED_VERB(int, ibv_qp_attach_comp_cntr, (struct ibv_qp *qp, void *counter, void *attr),
                (qp, counter, attr), qp->context)
/* clang-format on */
