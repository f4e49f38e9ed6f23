#include "core/xrc.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "core/events.h"
#include "core/responder.h"

/* Far beyond any data in the file. */
#define LOCK_OFFSET (INT64_MAX - 0x7872)

/* Opens the file anew, so that the lock is ours alone and ends with this process. */
static int lock_file(struct ar_xrcd *xrcd, int fd, int flags)
{
    struct flock others = {.l_type = F_WRLCK, .l_start = LOCK_OFFSET, .l_len = 1};
    const struct flock ours = {.l_type = F_RDLCK, .l_start = LOCK_OFFSET, .l_len = 1};
    struct stat status;
    char path[48];

    if (fstat(fd, &status))
        return ar_refuse(EBADF, "ibv_open_xrcd: %d is not an open descriptor", fd);
    xrcd->id = ((uint64_t)status.st_dev * 0x9e3779b97f4a7c15 + status.st_ino) << 1 | 1;
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
    xrcd->lock_fd = ar_keep_fd(ar_sys_open(path, O_RDONLY | O_NONBLOCK));
    if (xrcd->lock_fd < 0 || fcntl(xrcd->lock_fd, F_OFD_SETLK, &ours) ||
        fcntl(xrcd->lock_fd, F_OFD_GETLK, &others))
        return ar_refuse(errno, "ibv_open_xrcd: cannot read and lock the file: %m");

    const bool exists = others.l_type != F_UNLCK;
    if (!exists && !(flags & O_CREAT))
        return ar_decline(EAGAIN, "ibv_open_xrcd: the file has no domain, and O_CREAT is not set");
    if (exists && (flags & O_EXCL))
        return ar_decline(EINVAL, "ibv_open_xrcd: the file has a domain, and O_EXCL is set");
    return 0;
}

static int identify(struct ar_xrcd *xrcd, const struct ibv_xrcd_init_attr *init)
{
    if (init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
        return ar_decline(EOPNOTSUPP, "ibv_open_xrcd: unknown comp_mask %#x", init->comp_mask);
    if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
        return ar_refuse(EINVAL, "ibv_open_xrcd: comp_mask must name both fd and oflags");
    if (init->fd != -1)
        return lock_file(xrcd, init->fd, init->oflags);
    xrcd->id = ar_random() << 1;
    return 0;
}

/* One engine serves a domain in a process, however often it was opened. */
static void merge_with_twin(const struct ar_xrcd *xrcd)
{
    struct ar_xrcd *twin = NULL;

    ar_device_lock();
    ar_list_for_each(struct ar_context, context, &ar_contexts, node)
        ar_list_for_each(struct ar_xrcd, other, &context->objects[AR_KIND_XRCD], object.node)
            if (other != xrcd && other->id == xrcd->id)
                twin = other;
    ar_device_unlock();
    if (twin)
        ar_engine_merge(&twin->member, &xrcd->member);
}

/* Keeps a twin alive, and whole, while it is being merged with. */
static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;

struct ibv_xrcd *ar_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_CM, .lock = &domains_lock};
    struct ar_xrcd *xrcd = calloc(1, sizeof(*xrcd));

    if (!xrcd)
        return NULL;
    xrcd->ibv.context = context;
    xrcd->lock_fd = -1;
    ar_fork_register(&hook);
    pthread_mutex_lock(&domains_lock);
    int error = identify(xrcd, init);
    if (!error)
        error = ar_object_add(&xrcd->object, context, AR_KIND_XRCD);
    if (!error) {
        error = ar_engine_create(&xrcd->member, true);
        if (error)
            ar_object_remove(&xrcd->object);
        else
            merge_with_twin(xrcd);
    }
    pthread_mutex_unlock(&domains_lock);
    if (!error)
        return &xrcd->ibv;
    ar_sys_close(xrcd->lock_fd);
    free(xrcd);
    return ar_fail(error);
}

int ar_close_xrcd(struct ibv_xrcd *ibv)
{
    struct ar_xrcd *xrcd = ar_to_xrcd(ibv);

    if (ar_object_inherited(&xrcd->object))
        return 0;
    pthread_mutex_lock(&domains_lock);
    const int error = ar_object_remove(&xrcd->object);
    pthread_mutex_unlock(&domains_lock);
    if (error)
        return ar_result(error);

    struct ar_engine *engine = ar_engine_enter(&xrcd->member);
    ar_engine_remove(&xrcd->member);
    ar_engine_leave(engine);
    ar_sys_close(xrcd->lock_fd);
    free(xrcd);
    return 0;
}

static void run_call(struct ar_qp *qp, struct ar_xrc_call *call)
{
    call->result = 0;
    if (call->operation == AR_XRC_OPEN) {
        qp->handle_count++;
    } else if (call->operation == AR_XRC_MODIFY) {
        call->result = ar_qp_modify(qp, &call->attr, call->argument);
    } else if (call->operation == AR_XRC_QUERY) {
        ar_qp_describe(qp, &call->attr);
    } else if (call->operation == AR_XRC_FAIL && ar_qp_receives(qp)) {
        ar_responder_refuse(qp, (enum ar_verdict)call->argument);
    } else if (call->operation == AR_XRC_CLOSE && --qp->handle_count == 0) {
        ar_list_remove(&qp->handles);
        ar_qp_withdraw(qp);
        free(qp);
    }
}

/* A handle in the owner's process also gets the QP's events. */
static void serve(struct ar_xrc_call *call, struct ar_qp *own_handle)
{
    struct ar_qp *qp = ar_qp_enter_number(call->qpn);

    call->result = EINVAL;
    if (!qp)
        return;
    struct ar_engine *engine = ar_qp_engine(qp);
    if (qp->type == IBV_QPT_XRC_RECV && qp->xrcd_id == call->xrcd_id) {
        if (own_handle && call->operation == AR_XRC_OPEN)
            ar_list_append(&qp->handles, &own_handle->handles);
        if (own_handle && call->operation == AR_XRC_CLOSE)
            ar_list_remove(&own_handle->handles);
        run_call(qp, call);
    }
    ar_engine_leave(engine);
}

void ar_xrc_serve_call(struct ar_xrc_call *call)
{
    serve(call, NULL);
}

int ar_xrc_call_handle(struct ar_qp *handle, enum ar_xrc_operation operation,
                       struct ibv_qp_attr *attr, int mask)
{
    struct ar_xrc_call call = {.xrcd_id = handle->xrcd->id,
                               .operation = operation,
                               .qpn = handle->ibv.qp_num,
                               .argument = mask,
                               .caller = ar_published.block};
    int error = 0;

    if (operation == AR_XRC_MODIFY)
        call.attr = *attr;
    if (ar_number_block(call.qpn) == ar_published.block)
        serve(&call, handle);
    else
        error = ar_links[AR_LINK_LOCAL]->call_owner(call.qpn, &call, sizeof(call));
    if (!error && !call.result && operation == AR_XRC_QUERY)
        *attr = call.attr;
    return error ? error : call.result;
}

static int check_domain(const struct ibv_context *context, struct ibv_xrcd *xrcd)
{
    if (!xrcd || xrcd->context != context)
        return ar_refuse(EINVAL, "an XRC receive QP needs an XRC domain of this context");
    return ar_object_inherited(&ar_to_xrcd(xrcd)->object) ? ar_refuse_inherited() : 0;
}

static struct ibv_qp *open_handle(struct ar_xrcd *xrcd, uint32_t qpn, void *qp_context)
{
    struct ar_qp *handle = ar_qp_allocate(IBV_QPT_XRC_RECV);
    int error = handle ? ar_object_add(&handle->object, xrcd->ibv.context, AR_KIND_QP) : ENOMEM;

    if (!error) {
        handle->ibv.context = xrcd->ibv.context;
        handle->ibv.qp_context = qp_context;
        handle->ibv.qp_num = qpn;
        handle->is_handle = true;
        handle->xrcd = xrcd;
        error = ar_xrc_call_handle(handle, AR_XRC_OPEN, NULL, 0);
        if (error) {
            ar_explain("ibv_open_qp: this XRC domain has no receive QP %#x", qpn);
            ar_object_remove(&handle->object);
        }
    }
    if (error) {
        free(handle);
        return ar_fail(error);
    }
    /* Only so that posting to the handle can be refused like any other bad post. */
    struct ar_engine *engine = ar_engine_enter(&xrcd->member);
    ar_engine_add(engine, &handle->member);
    ar_engine_leave(engine);
    xrcd->object.users++;
    return &handle->ibv;
}

struct ibv_qp *ar_xrc_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    int error = check_domain(context, init->comp_mask & IBV_QP_INIT_ATTR_XRCD ? init->xrcd : NULL);
    if (error)
        return ar_fail(error);

    struct ar_xrcd *xrcd = ar_to_xrcd(init->xrcd);
    struct ar_qp *qp = ar_qp_allocate(IBV_QPT_XRC_RECV);
    if (!qp)
        return NULL;
    qp->xrcd_id = xrcd->id;
    qp->handle_count = 1; /* ours, until the program's is open */
    struct ar_engine *engine = ar_engine_enter(&xrcd->member);
    error = ar_qp_publish(qp, engine);
    ar_engine_leave(engine);
    if (error) {
        free(qp);
        return ar_fail(error);
    }
    struct ar_xrc_call close = {.xrcd_id = xrcd->id, .operation = AR_XRC_CLOSE, .qpn = qp->number};
    struct ibv_qp *handle = open_handle(xrcd, qp->number, init->qp_context);
    error = errno;
    ar_xrc_serve_call(&close);
    /* The QP has no use for a PD, but librdmacm keeps its own there. */
    if (handle && (init->comp_mask & IBV_QP_INIT_ATTR_PD))
        handle->pd = init->pd;
    return handle ? handle : ar_fail(error);
}

struct ibv_qp *ar_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
    const uint32_t required = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;

    if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
        return ar_fail(
            ar_decline(EOPNOTSUPP, "ibv_open_qp: unknown comp_mask %#x", attr->comp_mask));
    if ((attr->comp_mask & required) != required || attr->qp_type != IBV_QPT_XRC_RECV)
        return ar_fail(ar_refuse(EINVAL, "ibv_open_qp: it takes a number, a domain, and the type "
                                         "IBV_QPT_XRC_RECV"));
    const int error = check_domain(context, attr->xrcd);
    if (error)
        return ar_fail(error);
    return open_handle(ar_to_xrcd(attr->xrcd), attr->qp_num,
                       attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL);
}

int ar_xrc_close_handle(struct ar_qp *handle)
{
    struct ibv_qp *ibv = &handle->ibv;

    /* This fails only if the owner has ended, and the QP with it. */
    ar_xrc_call_handle(handle, AR_XRC_CLOSE, NULL, 0);
    struct ar_engine *engine = ar_engine_enter(&handle->member);
    ar_engine_remove(&handle->member);
    ar_engine_leave(engine);
    ar_event_queue_retire(&ar_to_context(ibv->context)->events, &handle->events, &ibv->mutex,
                          &ibv->cond, &ibv->events_completed);
    ar_object_remove(&handle->object);
    handle->xrcd->object.users--;
    free(handle);
    return 0;
}

struct ar_srq *ar_xrc_find_srq(const struct ar_engine *engine, uint32_t number)
{
    const struct ar_number_record *record = ar_own_record(number);

    if (record->engine_id != engine->id || record->number != number || !record->is_srq)
        return NULL;
    return ar_number_owners[ar_number_slot(number)];
}

void ar_xrc_deselect_srq(struct ar_qp *qp)
{
    if (qp->incoming.active)
        qp->rq->retired++;
    qp->incoming.active = false;
    ar_list_remove(&qp->srq_node);
    qp->srq = NULL;
    qp->rq = NULL;
    qp->recv_cq = NULL;
    qp->pd_id = 0;
}

enum ar_verdict ar_responder_select_srq(struct ar_qp *qp, uint32_t srq_number)
{
    if (ar_likely(qp->srq && qp->srq->number == srq_number))
        return AR_ACCEPTED;

    struct ar_srq *srq = ar_xrc_find_srq(ar_qp_engine(qp), srq_number);
    if (!srq || srq->xrcd->id != qp->xrcd_id) {
        ar_explain("QP %#x: a request names SRQ %#x, which is not in its XRC domain here",
                   qp->number, srq_number);
        return AR_INVALID_REQUEST;
    }
    ar_xrc_deselect_srq(qp);
    ar_list_append(&srq->responders, &qp->srq_node);
    qp->srq = srq;
    qp->rq = &srq->rq;
    qp->recv_cq = srq->cq;
    qp->pd_id = srq->pd_id;
    return AR_ACCEPTED;
}
