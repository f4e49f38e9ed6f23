#include "probe/calls.h"

#include "core/memory.h"
#include "probe/data_path.h"
#include "probe/faults.h"
#include "probe/imitate.h"
#include "probe/probe.h"
#include "probe/strict.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length) 0
#endif

/* A verb that only faults concern. `failure` is its result when one strikes. */
#define PLAIN(type, name, kind, failure, parameters, arguments)                  \
    type ar_probed_##name parameters                                             \
    {                                                                            \
        return ar_fault_call(AR_FAULT_##kind) ? (failure) : ar_##name arguments; \
    }

/* clang-format off */
PLAIN(int, query_port, QUERY_PORT, errno,
      (struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size),
      (context, port, attr, size))
PLAIN(struct ibv_pd *, alloc_pd, ALLOC_PD, NULL, (struct ibv_context *context), (context))
PLAIN(int, dealloc_pd, DEALLOC_PD, errno, (struct ibv_pd *pd), (pd))
PLAIN(int, destroy_ah, DESTROY_AH, errno, (struct ibv_ah *ah), (ah))
PLAIN(struct ibv_comp_channel *, create_comp_channel, CREATE_COMP_CHANNEL, NULL,
      (struct ibv_context *context), (context))
PLAIN(int, resize_cq, RESIZE_CQ, errno, (struct ibv_cq *cq, int cqe), (cq, cqe))
PLAIN(int, destroy_cq, DESTROY_CQ, errno, (struct ibv_cq *cq), (cq))
PLAIN(struct ibv_srq *, create_srq, CREATE_SRQ, NULL,
      (struct ibv_pd *pd, struct ibv_srq_init_attr *init), (pd, init))
PLAIN(int, destroy_srq, DESTROY_SRQ, errno, (struct ibv_srq *srq), (srq))
PLAIN(int, destroy_qp, DESTROY_QP, errno, (struct ibv_qp *qp), (qp))
PLAIN(int, attach_mcast, ATTACH_MCAST, errno,
      (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), (qp, gid, lid))
/* clang-format on */

int ar_probed_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    const int error = ar_fault_call(AR_FAULT_QUERY_DEVICE) ? errno : ar_query_device(context, attr);

    if (!error)
        ar_imitate_describe(attr);
    return error;
}

static __typeof__(((struct verbs_context *)NULL)->query_device_ex) _Atomic real_query_device_ex;

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    struct ibv_device_attr_ex whole;
    const int error = ar_fault_call(AR_FAULT_QUERY_DEVICE)
                          ? errno
                          : real_query_device_ex(context, input, attr, size);

    if (!error) {
        ar_device_describe(&whole);
        ar_imitate_describe_ex(&whole);
        memcpy(attr, &whole, ar_min(size, sizeof(whole)));
    }
    return error;
}

struct ibv_mr *ar_probed_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                      unsigned int access)
{
    if (ar_fault_call(AR_FAULT_REG_MR) || ar_result(ar_imitate_check_region(addr, length, access)))
        return NULL;

    struct ibv_mr *mr = ar_reg_mr_iova2(pd, addr, length, iova, access);
    /* Valgrind cannot see another process write. It would take ages over a whole address space. */
    if (mr && (access & AR_ACCESS_NEEDING_LOCAL_WRITE) && length != SIZE_MAX)
        (void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(addr, length);
    return mr;
}

int ar_probed_dereg_mr(struct ibv_mr *mr)
{
    if (ar_fault_call(AR_FAULT_DEREG_MR))
        return errno;
    ar_strict_region(ar_container_of(mr, struct ar_mr, ibv));
    return ar_dereg_mr(mr);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    return ar_fault_call(AR_FAULT_ALLOC_MW) ? NULL : ar_alloc_mw(pd, type);
}

struct ibv_ah *ar_probed_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *ah = ar_fault_call(AR_FAULT_CREATE_AH) ? NULL : ar_create_ah(pd, attr);

    if (ah)
        ar_strict_address(attr, "ibv_create_ah");
    return ah;
}

struct ibv_cq *ar_probed_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                   struct ibv_comp_channel *channel, int comp_vector)
{
    struct ibv_cq *cq = ar_fault_call(AR_FAULT_CREATE_CQ)
                            ? NULL
                            : ar_create_cq(context, cqe, cq_context, channel, comp_vector);

    if (cq)
        ar_data_path_cover_cq(cq);
    return cq;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
    struct ibv_cq_ex *cq =
        ar_fault_call(AR_FAULT_CREATE_CQ) ? NULL : ar_create_cq_ex(context, init);

    if (cq)
        ar_data_path_cover_cq(ibv_cq_ex_to_cq(cq));
    return cq;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
    return ar_fault_call(AR_FAULT_CREATE_SRQ) ? NULL : ar_create_srq_ex(context, init);
}

static struct ibv_qp *finish_qp(struct ibv_qp *qp)
{
    if (qp) {
        ar_imitate_restrict_qp(ar_to_qp(qp));
        ar_data_path_cover_qp(qp);
    }
    return qp;
}

struct ibv_qp *ar_probed_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    return ar_fault_call(AR_FAULT_CREATE_QP) ? NULL : finish_qp(ar_create_qp(pd, init));
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    if (ar_fault_call(AR_FAULT_CREATE_QP) || ar_result(ar_imitate_check_qp(init)))
        return NULL;
    return finish_qp(ar_create_qp_ex(context, init));
}

int ar_probed_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    const int error = ar_fault_call(AR_FAULT_MODIFY_QP) ? errno : ar_modify_qp(qp, attr, mask);

    if (!error && (mask & IBV_QP_AV))
        ar_strict_address(&attr->ah_attr, "ibv_modify_qp");
    return error;
}

struct ibv_context *ar_probed_open_device(struct ibv_device *device)
{
    if (ar_result(ar_probe_check_options()) || ar_result(ar_device_start()) ||
        ar_fault_call(AR_FAULT_OPEN_DEVICE))
        return NULL;

    struct ibv_context *context = ar_open_device(device);
    if (!context)
        return NULL;
    struct verbs_context *verbs = &ar_to_context(context)->verbs;
    real_query_device_ex = verbs->query_device_ex;
    verbs->query_device_ex = query_device_ex;
    verbs->query_port = ar_probed_query_port;
    verbs->create_cq_ex = create_cq_ex;
    verbs->create_srq_ex = create_srq_ex;
    verbs->create_qp_ex = create_qp_ex;
    context->ops.alloc_mw = alloc_mw;
    ar_imitate_restrict_context(verbs);
    ar_data_path_cover_context(context);
    return context;
}

int ar_probed_close_device(struct ibv_context *context)
{
    ar_strict_closing(ar_to_context(context));
    return ar_close_device(context);
}
