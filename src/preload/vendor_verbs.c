/*
 * The direct verbs of the vendors' libraries. Most check that a device is theirs, by a word that is
 * zero in ours (`private_fields`), and refuse it themselves. These do not check: they would take an
 * object of ours for a struct of their own.
 */
#include "preload/runtime/wrapper.h"

enum {
    OBJECT_SLOTS = 4
};

/* What each `*dv_obj` is made of: one for each bit of a mask, in its order. */
struct object_slot {
    struct ibv_context **in; /* each kind of object starts with its context */
    void *out;
};

static bool has_object_of_ours(const struct object_slot *slots, uint64_t mask)
{
    for (int i = 0; i < OBJECT_SLOTS; i++)
        if ((mask >> i & 1) && ar_is_ours(*slots[i].in))
            return true;
    return false;
}

static int refuse(const char *name)
{
    return errno = ar_decline(EOPNOTSUPP, "%s is not supported: the device is anyrdma's", name);
}

#define VERB(type, name, parameters, arguments, ours) \
    AR_BLOCKING_VERB(type, name, parameters, arguments, ours, AR_FAIL(type, refuse(#name)))

/* clang-format off */
VERB(void *, efadv_cq_from_ibv_cq_ex, (struct ibv_cq_ex *cq), (cq), ar_is_ours(cq->context))
VERB(void *, efadv_qp_from_ibv_qp_ex, (struct ibv_qp_ex *qp), (qp), ar_is_ours(qp->qp_base.context))

VERB(struct ibv_pd *, manadv_alloc_pd, (struct ibv_context *context, uint32_t flags),
     (context, flags), ar_is_ours(context))
VERB(int, manadv_init_obj, (struct object_slot *slots, uint64_t mask), (slots, mask),
     has_object_of_ours(slots, mask))
VERB(int, manadv_set_context_attr, (struct ibv_context *context, int type, void *attr),
     (context, type, attr), ar_is_ours(context))

VERB(struct ibv_qp *, mlx4dv_create_qp, (struct ibv_context *context, void *init, void *attr),
     (context, init, attr), ar_is_ours(context))
VERB(int, mlx4dv_init_obj, (struct object_slot *slots, uint64_t mask), (slots, mask),
     has_object_of_ours(slots, mask))
VERB(int, mlx4dv_query_device, (struct ibv_context *context, void *attr), (context, attr),
     ar_is_ours(context))
VERB(int, mlx4dv_set_context_attr, (struct ibv_context *context, int type, void *attr),
     (context, type, attr), ar_is_ours(context))

VERB(void *, mlx5dv_devx_obj_import, (struct ibv_context *context, void *data), (context, data),
     ar_is_ours(context))
VERB(void *, mlx5dv_devx_umem_import, (struct ibv_context *context, void *data), (context, data),
     ar_is_ours(context))
VERB(void *, mlx5dv_dr_action_create_dest_ibv_qp, (struct ibv_qp *qp), (qp),
     ar_is_ours(qp->context))
VERB(void *, mlx5dv_dr_domain_create, (struct ibv_context *context, int type), (context, type),
     ar_is_ours(context))
VERB(void *, mlx5dv_qp_ex_from_ibv_qp_ex, (struct ibv_qp_ex *qp), (qp),
     ar_is_ours(qp->qp_base.context))
VERB(void *, mlx5dv_var_import, (struct ibv_context *context, void *data), (context, data),
     ar_is_ours(context))
VERB(int, mlx5dv_vfio_process_events, (struct ibv_context *context), (context), ar_is_ours(context))
/* A positive errno value would pass for a descriptor. */
AR_BLOCKING_VERB(int, mlx5dv_vfio_get_events_fd, (struct ibv_context *context), (context),
                 ar_is_ours(context), (refuse("mlx5dv_vfio_get_events_fd"), -1))
/* clang-format on */
