#include "kit/channel/options.h"

#include <inttypes.h>

#define MIB (UINT64_C(1) << 20)
#define DEFAULT_TIMEOUT_MS 10000
#define DEFAULT_BUFFER_SIZE 8192
#define DEFAULT_CACHED_BYTES (256 * MIB)
#define DEFAULT_SPIN_NS (50 * AR_US)
#define MIN_SEND_DEPTH 4
#define MIN_LONE_SEND_DEPTH 16

/* Gives a field that is not set its default, or as much of that as is allowed. */
static int settle(const char *name, uint32_t *field, uint64_t fallback, uint64_t least,
                  uint64_t most)
{
    *field = *field ?: ar_min(fallback, most);
    if (most < least)
        return ar_fail(EINVAL, "the device's limits and the other options leave no room for %s",
                       name);
    return ar_check_range(name, *field, least, most);
}

uint64_t ar_group_cq_entries(const struct anyrdma_group_options *options, bool fixed_receives)
{
    return (uint64_t)options->max_channels * options->send_depth +
           (fixed_receives ? options->receive_buffers : options->max_buffers);
}

static int settle_buffers(struct anyrdma_group_options *options,
                          const struct ibv_device_attr *limits)
{
    const uint64_t half_cq = (uint64_t)limits->max_cqe / 2;
    const uint64_t most =
        limits->max_srq ? ANYRDMA_POOL_MAX_BUFFERS : ar_min(ANYRDMA_POOL_MAX_BUFFERS, half_cq);
    const uint64_t most_receives =
        limits->max_srq ? ar_min(ar_min((uint64_t)limits->max_srq_wr, half_cq), most - 1)
                        : most - 1;

    return settle("buffer_size", &options->buffer_size, DEFAULT_BUFFER_SIZE,
                  ANYRDMA_CHANNEL_MIN_BUFFER_SIZE, ANYRDMA_CHANNEL_MAX_BUFFER_SIZE)
               ?: settle("receive_buffers", &options->receive_buffers,
                         options->max_buffers ? ar_min(256, options->max_buffers / 4 ?: 1) : 256, 1,
                         most_receives)
               ?: settle("max_buffers", &options->max_buffers,
                         UINT64_C(16) * options->receive_buffers, options->receive_buffers + 1,
                         most);
}

static int settle_channels(struct anyrdma_group_options *options,
                           const struct ibv_device_attr *limits)
{
    const uint64_t sends = (uint64_t)limits->max_cqe -
                           (limits->max_srq ? options->receive_buffers : options->max_buffers);
    /* Many channels that were asked for come before a deep queue that was not. */
    const uint64_t depth = ar_max(ar_min(32, sends / (options->max_channels ?: 1)), MIN_SEND_DEPTH);

    return settle("send_depth", &options->send_depth, depth, MIN_SEND_DEPTH,
                  ar_min((uint64_t)limits->max_qp_wr, sends))
               ?: settle("max_channels", &options->max_channels, 1024, 1,
                         ar_min(ANYRDMA_GROUP_MAX_CHANNELS, sends / options->send_depth));
}

int ar_group_read_options(struct anyrdma_group_options *options,
                          const struct anyrdma_group_options *given,
                          const struct anyrdma_port *port)
{
    const int status = ar_struct_import(options, sizeof(*options), given);

    if (status)
        return status;
    if (!port)
        return ar_fail(EINVAL, "a group needs a port");
    options->timeout_ms = options->timeout_ms ?: DEFAULT_TIMEOUT_MS;
    options->max_cached_bytes = options->max_cached_bytes ?: DEFAULT_CACHED_BYTES;
    options->spin_ns = options->spin_ns ?: DEFAULT_SPIN_NS;
    return ar_check_flags(options->flags, ANYRDMA_GROUP_NO_LOCK)
               ?: settle_buffers(options, anyrdma_port_limits(port))
               ?: settle_channels(options, anyrdma_port_limits(port));
}

static int check_shared(const char *name, uint64_t own, uint64_t shared)
{
    if (!own || own == shared)
        return 0;
    return ar_fail(EINVAL, "%s is %" PRIu64 ", but a channel has its group's, which is %" PRIu64,
                   name, own, shared);
}

static int check_group(const struct anyrdma_channel_options *options,
                       const struct anyrdma_port *port)
{
    const struct anyrdma_group_options *shared = &options->group->options;

    if (options->group->port != port)
        return ar_fail(EINVAL, "the group is of another port");
    if (options->flags & ANYRDMA_CHANNEL_NO_LOCK && !(shared->flags & ANYRDMA_GROUP_NO_LOCK))
        return ar_fail(EINVAL, "ANYRDMA_CHANNEL_NO_LOCK needs a group with ANYRDMA_GROUP_NO_LOCK");
    return check_shared("timeout_ms", options->timeout_ms, shared->timeout_ms)
               ?: check_shared("max_cached_bytes", options->max_cached_bytes,
                               shared->max_cached_bytes);
}

/* With no SRQ, the QP must hold a receive for each credit, and the CQ their completions. */
static uint64_t most_buffers(const struct anyrdma_group *group,
                             const struct ibv_device_attr *limits)
{
    const uint64_t receives = ar_min((uint64_t)limits->max_qp_wr, (uint64_t)limits->max_cqe / 2);

    if (group && group->srq)
        return ANYRDMA_CHANNEL_MAX_BUFFERS;
    return ar_min(ANYRDMA_CHANNEL_MAX_BUFFERS, 2 * (ar_max(receives, 2) - 2) + 1);
}

int ar_channel_read_options(struct anyrdma_channel_options *options,
                            const struct anyrdma_channel_options *given,
                            const struct anyrdma_port *port)
{
    const uint32_t flags =
        ANYRDMA_CHANNEL_NO_LOCK | ANYRDMA_CHANNEL_ASYNC_CONNECT | ANYRDMA_CHANNEL_FETCH_ON_DEMAND;
    const int status = ar_struct_import(options, sizeof(*options), given);
    const struct anyrdma_group *group = options->group;

    if (status)
        return status;
    if (!port)
        return ar_fail(EINVAL, "a channel needs a port");
    if (group && check_group(options, port))
        return -EINVAL;
    options->max_message_size = options->max_message_size ?: (group ? 16 : 1024) * MIB;
    options->max_backlog_bytes = options->max_backlog_bytes ?: 4 * MIB;
    options->max_unread_bytes = options->max_unread_bytes ?: 256 * MIB;
    options->spin_ns = options->spin_ns ?: group ? group->options.spin_ns : DEFAULT_SPIN_NS;
    return settle("buffer_size", &options->buffer_size,
                  group ? group->options.buffer_size : DEFAULT_BUFFER_SIZE,
                  ANYRDMA_CHANNEL_MIN_BUFFER_SIZE,
                  group ? group->options.buffer_size : ANYRDMA_CHANNEL_MAX_BUFFER_SIZE)
               ?: settle("buffers", &options->buffers, group ? 32 : 128,
                         ANYRDMA_CHANNEL_MIN_BUFFERS, most_buffers(group, anyrdma_port_limits(port)))
               ?: ar_check_range("max_message_size", options->max_message_size, 1,
                                 AR_FLOW_MAX_MESSAGE)
               ?: ar_check_flags(options->flags, flags);
}

struct anyrdma_group_options ar_lone_group_options(const struct anyrdma_channel_options *options,
                                                   const struct anyrdma_port *port)
{
    const struct ibv_device_attr *limits = anyrdma_port_limits(port);

    return (struct anyrdma_group_options){
        .flags = options->flags & ANYRDMA_CHANNEL_NO_LOCK ? ANYRDMA_GROUP_NO_LOCK : 0,
        .timeout_ms = options->timeout_ms,
        .buffer_size = options->buffer_size,
        .receive_buffers = ar_flow_window(options->buffers) + AR_FLOW_UPDATE_CREDITS,
        .max_buffers = options->buffers,
        .max_channels = 1,
        .send_depth = ar_min(ar_ceil_pow2(ar_max(options->buffers, MIN_LONE_SEND_DEPTH)),
                             ar_min((uint64_t)limits->max_qp_wr, (uint64_t)limits->max_cqe / 2)),
        .max_cached_bytes = options->max_cached_bytes ?: DEFAULT_CACHED_BYTES,
    };
}
