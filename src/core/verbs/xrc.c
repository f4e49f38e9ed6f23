#include "core/verbs/xrc.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/descriptors.h"
#include "base/random.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/device/membership.h"
#include "core/queue/qp_state.h"
#include "core/verbs/object.h"

/* Far beyond any data in the file. */
#define LOCK_OFFSET (INT64_MAX - 0x7872)

/* Opens the file anew, so that the lock is ours alone and ends with this process. */
static int lock_file(const struct ar_device *device, struct ar_xrcd *xrcd, int fd, int flags)
{
    /* A fabric's hosts may share the file, but each has a domain of its own. */
    const uint8_t host = device->config.host->fabric ? device->config.host->fabric->host : 0;
    struct flock others = {.l_type = F_WRLCK, .l_start = LOCK_OFFSET - host, .l_len = 1};
    const struct flock ours = {.l_type = F_RDLCK, .l_start = LOCK_OFFSET - host, .l_len = 1};
    struct stat status;

    if (fstat(fd, &status))
        return ar_refuse(EBADF, "ibv_open_xrcd: %d is not an open descriptor", fd);
    xrcd->id =
        ((status.st_dev ^ (uint64_t)host << 48) * 0x9e3779b97f4a7c15 + status.st_ino) << 1 | 1;
    xrcd->lock_fd = ar_own_fd(ar_descriptor_reopen(fd, O_RDONLY | O_NONBLOCK));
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

static int identify(const struct ar_device *device, struct ar_xrcd *xrcd,
                    const struct ibv_xrcd_init_attr *init)
{
    if (init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
        return ar_decline(EOPNOTSUPP, "ibv_open_xrcd: unknown comp_mask %#x", init->comp_mask);
    if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
        return ar_refuse(EINVAL, "ibv_open_xrcd: comp_mask must name both fd and oflags");
    if (init->fd != -1)
        return lock_file(device, xrcd, init->fd, init->oflags);
    xrcd->id = ar_random() << 1;
    return 0;
}

/* One engine serves a domain in a process, however often it was opened. */
static void merge_with_same_domain(struct ar_device *device, const struct ar_xrcd *xrcd)
{
    struct ar_xrcd *same = NULL;

    pthread_mutex_lock(&device->lock);
    ar_list_for_each(struct ar_context, context, &device->contexts, node)
        ar_list_for_each(struct ar_xrcd, other, &context->objects[AR_KIND_XRCD], object.node)
            if (other != xrcd && other->id == xrcd->id)
                same = other;
    pthread_mutex_unlock(&device->lock);
    if (same)
        ar_engine_merge(&same->member, &xrcd->member);
}

static struct ibv_xrcd *create_domain(struct ibv_context *context,
                                      const struct ibv_xrcd_init_attr *init)
{
    struct ar_device *device = ar_device_of(context);
    struct ar_xrcd *xrcd = ar_object_create(struct ar_xrcd, context, NULL, AR_KIND_XRCD);

    if (!xrcd)
        return NULL;
    xrcd->ibv.context = context;
    xrcd->lock_fd = -1;
    const int error = identify(device, xrcd, init) ?: ar_engine_create(device, &xrcd->member, true);
    if (error) {
        ar_sys_close(xrcd->lock_fd);
        ar_object_destroy(&xrcd->object, NULL);
        return ar_fail(error);
    }
    merge_with_same_domain(device, xrcd);
    return &xrcd->ibv;
}

static void leave_engine(struct ar_member *member)
{
    struct ar_engine *engine = ar_engine_enter(member);

    ar_engine_remove(member);
    ar_engine_leave(engine);
}

struct ibv_xrcd *ar_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
    struct ar_device *device = ar_device_of(context);

    if (!(device->limits.cap_flags & IBV_DEVICE_XRC))
        return ar_fail(ar_decline(EOPNOTSUPP, "ibv_open_xrcd: the profile has no XRC"));

    pthread_mutex_lock(&device->xrcd_lock);
    struct ibv_xrcd *xrcd = create_domain(context, init);
    pthread_mutex_unlock(&device->xrcd_lock);
    return xrcd;
}

static void release_domain(void *xrcd)
{
    leave_engine(&ar_to_xrcd(xrcd)->member);
    ar_sys_close(ar_to_xrcd(xrcd)->lock_fd);
}

int ar_close_xrcd(struct ibv_xrcd *ibv)
{
    struct ar_device *device = ar_device_of(ibv->context);

    pthread_mutex_lock(&device->xrcd_lock);
    const int error = ar_object_destroy(&ar_to_xrcd(ibv)->object, release_domain);
    pthread_mutex_unlock(&device->xrcd_lock);
    return error;
}

int ar_xrc_call_handle(struct ar_qp *handle, enum ar_xrc_operation operation,
                       struct ibv_qp_attr *attr, int mask)
{
    struct ar_xrc_call call = {.xrcd_id = handle->xrc.xrcd->id,
                               .operation = operation,
                               .qpn = handle->ibv.qp_num,
                               .argument = mask,
                               .caller = handle->device->block,
                               .handle = handle->xrc.handle_id};
    int error = 0;

    if (operation == AR_XRC_MODIFY)
        call.attr = *attr;
    if (ar_device_has_block(handle->device, ar_number_block(call.qpn)))
        ar_xrc_serve_call(handle->device, &call, handle);
    else
        error = handle->device->peer_access->call_xrc_owner(handle, &call);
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
    struct ibv_context *context = xrcd->ibv.context;
    struct ar_qp *handle = ar_xrc_allocate(ar_device_of(context), AR_XRC_HANDLE);
    int error = handle ? ar_object_add(&handle->object, &handle->ibv, context, NULL, AR_KIND_QP)
                       : ar_refuse_for(ENOMEM, "cannot open an XRC QP");

    if (error) {
        free(handle);
        return ar_fail(error);
    }
    handle->ibv.context = context;
    handle->ibv.qp_context = qp_context;
    handle->ibv.qp_num = qpn;
    handle->xrc.xrcd = xrcd;
    handle->xrc.handle_id = ar_random() | 1;
    if ((error = ar_xrc_call_handle(handle, AR_XRC_OPEN, NULL, 0))) {
        ar_object_destroy(&handle->object, NULL);
        return ar_fail(ar_refuse(error, "ibv_open_qp: this XRC domain has no receive QP %#x", qpn));
    }
    /* The handle needs an engine only so that a post to it is refused in the usual way. */
    struct ar_engine *engine = ar_engine_enter(&xrcd->member);
    ar_engine_add(engine, &handle->member);
    ar_engine_leave(engine);
    ar_object_use(&handle->object, &xrcd->object);
    return &handle->ibv;
}

struct ibv_qp *ar_xrc_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    int error = check_domain(context, init->comp_mask & IBV_QP_INIT_ATTR_XRCD ? init->xrcd : NULL);
    if (error)
        return ar_fail(error);

    struct ar_xrcd *xrcd = ar_to_xrcd(init->xrcd);
    struct ar_qp *qp = ar_xrc_allocate(ar_device_of(context), AR_XRC_TARGET);
    if (!qp)
        return NULL;
    qp->xrc.xrcd_id = xrcd->id;
    qp->xrc.handle_count = 1; /* ours, until the program's is open */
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
    ar_xrc_serve_call(ar_device_of(context), &close, NULL);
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

    /* This fails only if the owner has ended, and nobody has inherited the QP so far. */
    ar_xrc_call_handle(handle, AR_XRC_CLOSE, NULL, 0);
    leave_engine(&handle->member);
    ar_event_queue_retire(&ar_to_context(ibv->context)->events, &handle->events, &ibv->mutex,
                          &ibv->cond, &ibv->events_completed, AR_ASYNC_CALLS("ibv_destroy_qp"));
    return ar_object_destroy(&handle->object, NULL);
}
