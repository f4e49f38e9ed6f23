/* The spy's state, and the calls whose answers it can change. */
#include "spy.h"

#include <errno.h>
#include <string.h>

struct spy spy;

bool spy_fails(const char *name)
{
    if (spy.unsupported && !strcmp(spy.unsupported, name)) {
        errno = EOPNOTSUPP;
        return true;
    }
    /* The kit asks again for a QP that is refused, so that failure lasts. */
    if (++spy.calls != spy.failing_call &&
        !(spy.failed && !strcmp(spy.failed, name) && !strcmp(name, "ibv_create_qp_ex")))
        return false;
    spy.failed = name;
    errno = ENOMEM;
    return true;
}

int spy_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes)
{
    const int status = ibv_query_port(context, port, attributes);

    if (spy.edit_port)
        spy.edit_port(attributes);
    return status;
}

ssize_t spy_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                            size_t capacity, uint32_t flags)
{
    if (!spy.gids)
        return ibv_query_gid_table(context, entries, capacity, flags);
    if (spy.gid_count > capacity)
        return -EINVAL;
    memcpy(entries, spy.gids, spy.gid_count * sizeof(*entries));
    return (ssize_t)spy.gid_count;
}

int spy_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (!spy.has_event)
        return ibv_get_async_event(context, event);
    spy.has_event = false;
    *event = spy.event;
    return 0;
}

struct ibv_mr *spy_reg_mr(struct ibv_pd *pd, void *address, size_t length, unsigned int access)
{
    spy.registrations++;
    if (spy.before_registering)
        spy.before_registering();
    spy.region_access |= access;

    struct ibv_mr *mr = ibv_reg_mr(pd, address, length, access);

    spy.last_region = mr;
    return mr;
}

int spy_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    if (!spy.allows_rnr)
        attributes->rnr_retry = 0;
    return ibv_modify_qp(qp, attributes, mask);
}
