#include "kit/channel/group.h"

#include "kit/channel/member.h"
#include "kit/channel/options.h"

#define MAX_READ_SIZE (1 << 20)

static void initialise(struct anyrdma_group *group)
{
    struct ibv_pd *pd = anyrdma_port_pd(group->port);
    struct anyrdma_port_info info;

    ar_list_init(&group->busy);
    ar_list_init(&group->starved);
    ar_list_init(&group->ready);
    ar_list_init(&group->open);
    ar_list_init(&group->closed);
    group->request_end = &group->first_request;
    anyrdma_port_get_info(group->port, &info, sizeof(info));
    group->read_size = ar_min(MAX_READ_SIZE, info.max_message_size ?: MAX_READ_SIZE);
    group->buffer_limit = group->options.max_buffers;
    group->table_mask = ar_ceil_pow2(group->options.max_channels) - 1;
    ar_windows_init(&group->windows, pd, anyrdma_port_limits(group->port));
    ar_mr_cache_init(&group->cache, pd, group->windows.pd ? IBV_ACCESS_MW_BIND : 0, info.numa_node,
                     group->options.max_cached_bytes);
}

static int create_manager(struct anyrdma_group *group)
{
    const struct anyrdma_scm_options options = {
        .struct_size = sizeof(options),
        .timeout_ms = group->options.timeout_ms,
        .max_pending = group->options.max_pending,
        .interface = group->options.interface,
    };

    group->options.interface = NULL; /* the caller's, and valid only during its call */
    return anyrdma_scm_create(group->port, &options, &group->scm);
}

static int create_cq(struct anyrdma_group *group, bool fixed_receives)
{
    const struct ar_domain_request request = {
        .lock_free = group->options.flags & ANYRDMA_GROUP_NO_LOCK,
        .events = true,
        .cq_entries = ar_group_cq_entries(&group->options, fixed_receives),
    };
    const int status = ar_domain_open(&group->domain, anyrdma_port_pd(group->port), &request);

    if (status)
        return status;
    if ((uint32_t)group->domain.cq->cqe < request.cq_entries)
        return ar_fail(EIO, "the device granted a CQ of %d entries, not %u", group->domain.cq->cqe,
                       request.cq_entries);
    return ar_scm_epoll_ctl(group->scm, EPOLL_CTL_ADD, group->domain.events->fd, EPOLLIN, NULL);
}

static int create_pool(struct anyrdma_group *group)
{
    const struct anyrdma_group_options *own = &group->options;
    const struct anyrdma_pool_options options = {
        .struct_size = sizeof(options),
        .flags = ANYRDMA_POOL_SINGLE_THREAD,
        .buffer_size = own->buffer_size,
        .initial_buffers = group->lone ? own->max_buffers : own->receive_buffers,
        .grow_buffers = ar_max(own->receive_buffers / 4, 8),
        .max_buffers = own->max_buffers,
        .placement = ANYRDMA_PLACE_DEVICE,
    };

    return anyrdma_pool_create(anyrdma_port_pd(group->port), &options, &group->pool);
}

static int create_srq(struct anyrdma_group *group)
{
    const uint32_t count = group->options.receive_buffers;
    struct ibv_srq_init_attr attributes = {.attr = {.max_wr = count, .max_sge = 1}};

    group->srq = ibv_create_srq(group->domain.pd, &attributes);
    if (!group->srq)
        return ar_fail_system(errno, "cannot create an SRQ for %u receives", count);
    if (attributes.attr.max_wr < count)
        return ar_fail(EIO, "the device granted an SRQ of %u receives, not %u",
                       attributes.attr.max_wr, count);
    group->hold_limit = (group->options.max_buffers - count) / 2;
    /* The pool starts with these buffers, so it has them. */
    for (uint32_t i = 0; i < count && !group->error; i++) {
        struct anyrdma_buffer *buffer = ar_group_take_buffer(group);

        if (!buffer)
            return -ENOMEM;
        ar_group_post_receive(group, buffer);
    }
    return group->error ? ar_recorded_error(group) : 0;
}

static int build(struct anyrdma_group *group)
{
    const bool has_srq = !group->lone && anyrdma_port_limits(group->port)->max_srq;

    group->table = calloc(group->table_mask + 1, sizeof(struct anyrdma_channel *));
    if (!group->table)
        return ar_fail(ENOMEM, "no memory for a table of %u channels", group->options.max_channels);

    int status = create_manager(group);

    if (!status)
        status = create_cq(group, has_srq || group->lone);
    if (!status)
        status = create_pool(group);
    return status || !has_srq ? status : create_srq(group);
}

int ar_group_create(struct anyrdma_port *port, const struct anyrdma_group_options *options,
                    bool lone, struct anyrdma_group **group)
{
    struct anyrdma_group *made = malloc(sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a group");
    *made = (struct anyrdma_group){.port = port, .options = *options, .lone = lone};
    initialise(made);

    const int status = build(made);

    if (status)
        anyrdma_group_destroy(made);
    else
        *group = made;
    return status;
}

int anyrdma_group_create(struct anyrdma_port *port, const struct anyrdma_group_options *options,
                         struct anyrdma_group **group)
{
    struct anyrdma_group_options checked;

    *group = NULL;
    return ar_group_read_options(&checked, options, port)
               ?: ar_group_create(port, &checked, false, group);
}

void anyrdma_group_destroy(struct anyrdma_group *group)
{
    if (!group || (group->scm && ar_fork_is_inherited(group->scm->generation)))
        return;
    ar_list_splice(&group->closed, &group->open);
    ar_group_bury(group, AR_NEVER);
    anyrdma_scm_destroy(group->scm);
    if (group->srq)
        ibv_destroy_srq(group->srq);
    ar_domain_close(&group->domain);
    ar_windows_finish(&group->windows);
    ar_mr_cache_finish(&group->cache);
    anyrdma_pool_destroy(group->pool);
    free(group->table);
    free(group);
}

int anyrdma_group_listen(struct anyrdma_group *group, const char *host, const char *service)
{
    return anyrdma_scm_listen(group->scm, host, service);
}

void anyrdma_group_get_stats(struct anyrdma_group *group, struct anyrdma_group_stats *stats,
                             size_t stats_size)
{
    struct anyrdma_pool_stats pool;

    anyrdma_pool_get_stats(group->pool, &pool, sizeof(pool));

    const struct anyrdma_group_stats ours = {
        .channels = group->open_count,
        .registered_bytes = pool.registered_bytes + group->cache.registered_bytes,
        .lock_free = group->domain.lock_free,
        .shared_receives = group->srq ? group->options.receive_buffers : 0,
        .buffers = pool.buffers,
        .buffers_in_use = pool.in_use,
        .copied_messages = group->copied_messages,
    };

    ar_struct_export(stats, stats_size, &ours, sizeof(ours));
}
