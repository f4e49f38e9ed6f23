#include "core/device/derived_verbs.h"

#include "core/device/device.h"
#include "core/device/object.h"

int ar_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    return ar_verbs_of(context)->query_device_ex(context, NULL, (struct ibv_device_attr_ex *)attr,
                                                 sizeof(*attr));
}

int ar_query_old_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
    return ar_verbs_of(context)->query_port(context, port, attr,
                                            offsetof(struct ibv_port_attr, port_cap_flags2));
}

int ar_query_gid_entry(struct ibv_context *context, uint32_t port, uint32_t index,
                       struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    const int error = entry_size < sizeof(*entry)
                          ? ar_result(EINVAL)
                          : ar_verbs_of(context)->query_gid_ex(context, port, index, entry, flags);

    if (!error)
        memset(entry + 1, 0, entry_size - sizeof(*entry));
    return error;
}

ssize_t ar_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                           size_t max_entries, uint32_t flags, size_t entry_size)
{
    struct ibv_gid_entry entry;
    size_t count = 0;

    if (flags || entry_size < sizeof(entry))
        return -ar_result(EINVAL);
    for (uint32_t index = 0; index < AR_GID_SLOTS; index++) {
        if (ar_query_gid_entry(context, AR_PORT, index, &entry, 0, sizeof(entry)))
            continue;
        if (count == max_entries)
            return -ar_result(EINVAL);
        char *place = (char *)entries + count++ * entry_size;
        memset(place, 0, entry_size);
        memcpy(place, &entry, sizeof(entry));
    }
    return (ssize_t)count;
}

/* The older queries show an empty slot as zeros. */
static int query_slot(struct ibv_context *context, uint8_t port, uint32_t index,
                      struct ibv_gid_entry *entry)
{
    *entry = (struct ibv_gid_entry){0};
    return ar_query_gid_entry(context, port, index, entry, 0, sizeof(*entry)) == EINVAL ? -1 : 0;
}

int ar_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry;

    if (query_slot(context, port, (uint32_t)index, &entry))
        return -1;
    *gid = entry.gid;
    return 0;
}

int ar_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index, int *type)
{
    struct ibv_gid_entry entry;

    if (query_slot(context, port, index, &entry))
        return -1;
    *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
    return 0;
}

int ar_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 pkey)
{
    (void)context;
    return ar_result(port != AR_PORT || pkey != AR_DEFAULT_PKEY ? ENOENT : 0) ? -1 : 0;
}

struct ibv_ah *ar_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                    uint8_t port)
{
    const struct ar_verbs *verbs = ar_verbs_of(pd->context);
    struct ibv_ah_attr attr;

    return verbs->init_ah_from_wc(pd->context, port, wc, grh, &attr) ? NULL
                                                                     : verbs->create_ah(pd, &attr);
}

struct ibv_cq *ar_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                            struct ibv_comp_channel *channel, int comp_vector)
{
    struct ibv_cq_init_attr_ex init = {.cqe = (uint32_t)cqe,
                                       .cq_context = cq_context,
                                       .channel = channel,
                                       .comp_vector = (uint32_t)comp_vector};

    return ibv_cq_ex_to_cq(ar_verbs_of(context)->create_cq_ex(context, &init));
}

struct ibv_srq *ar_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    struct ibv_srq_init_attr_ex extended = {.srq_context = init->srq_context,
                                            .attr = init->attr,
                                            .comp_mask = IBV_SRQ_INIT_ATTR_PD,
                                            .pd = pd};
    struct ibv_srq *srq = ar_verbs_of(pd->context)->create_srq_ex(pd->context, &extended);

    init->attr = extended.attr;
    return srq;
}

struct ibv_qp *ar_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    struct ibv_qp_init_attr_ex extended = {
        .qp_context = init->qp_context,
        .send_cq = init->send_cq,
        .recv_cq = init->recv_cq,
        .srq = init->srq,
        .cap = init->cap,
        .qp_type = init->qp_type,
        .sq_sig_all = init->sq_sig_all,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd,
    };
    struct ibv_qp *qp = ar_verbs_of(pd->context)->create_qp_ex(pd->context, &extended);

    init->cap = extended.cap;
    return qp;
}

/* This asks whether all bytes land in order. We promise only that the last lands last. */
int ar_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
    (void)qp;
    (void)opcode;
    (void)flags;
    return 0;
}
