#include "kit/channel/member.h"

#define WANTED_INLINE 128
#define MIN_SLOTS 16
/* A receive may be flushed a little after the sends. Only an asynchronous event would say when. */
#define RECEIVE_FLUSH_NS (10 * AR_MS)
#define SEND_FLUSH_NS AR_SECOND

static int create_qp(struct anyrdma_channel *channel)
{
    struct anyrdma_group *group = channel->group;
    const uint32_t depth = ar_min(ar_ceil_pow2(ar_max(channel->options.buffers, MIN_SLOTS)),
                                  group->options.send_depth);
    const uint32_t receives = group->srq ? 0 : ar_channel_receive_count(channel);
    struct ibv_qp_init_attr_ex attributes = {
        .srq = group->srq,
        .cap = {depth, receives, 1, !group->srq, WANTED_INLINE},
        .qp_type = IBV_QPT_RC,
    };
    const int status = ar_domain_create_qp(&group->domain, &attributes, &channel->qp);

    if (status)
        return status;
    channel->qp_number = channel->qp->qp_num;
    channel->next_in_table = *ar_group_bucket(group, channel->qp_number);
    *ar_group_bucket(group, channel->qp_number) = channel;
    if (attributes.cap.max_send_wr < 2 || attributes.cap.max_recv_wr < receives)
        return ar_fail(EIO, "the device granted a QP of only %u sends and %u receives",
                       attributes.cap.max_send_wr, attributes.cap.max_recv_wr);
    /* No more than was asked for, since the CQ was sized for that. */
    channel->send_limit = ar_min(depth, attributes.cap.max_send_wr) - 1;
    channel->max_inline = ar_min(attributes.cap.max_inline_data, AR_MAX_INLINE);
    /* Remote write is only for the empty write of a flush. No region of ours allows it. */
    return anyrdma_port_init_qp(group->port, channel->qp,
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
}

static int allocate_rings(struct anyrdma_channel *channel)
{
    channel->slot_count = ar_ceil_pow2(channel->send_limit);
    channel->inbox_size = ar_ceil_pow2(channel->flow.local.window);
    channel->slots = calloc(channel->slot_count, sizeof(*channel->slots));
    channel->inbox = calloc(channel->inbox_size, sizeof(*channel->inbox));
    return channel->slots && channel->inbox ? 0 : ar_fail(ENOMEM, "no memory for a channel");
}

static void join(struct anyrdma_channel *channel, struct anyrdma_group *group,
                 const struct anyrdma_channel_options *options)
{
    channel->group = group;
    channel->options = *options;
    channel->options.connection = NULL; /* the caller's, and valid only during its call */
    channel->watched = ANYRDMA_CHANNEL_READABLE;
    channel->stats.lock_free = group->domain.lock_free;
    channel->flow.local = (struct ar_flow_hello){
        .window = ar_flow_window(options->buffers),
        .buffer_size = options->buffer_size,
        .max_message_size = options->max_message_size,
        .features = AR_FLOW_TAKES_PIECES,
    };
    channel->max_send_buffers = options->buffers - ar_channel_receive_count(channel);
    ar_list_init(&channel->work_node);
    ar_list_init(&channel->ready_node);
    ar_list_init(&channel->backlog);
    ar_list_init(&channel->offered);
    ar_list_init(&channel->finished);
    ar_list_init(&channel->aside);
    ar_list_append(&group->open, &channel->member_node);
    group->open_count++;
}

int ar_group_add(struct anyrdma_group *group, const struct anyrdma_channel_options *options,
                 struct anyrdma_channel **channel)
{
    struct anyrdma_channel *made = calloc(1, sizeof(*made));

    if (!made)
        return ar_fail(ENOMEM, "no memory for a channel");
    join(made, group, options);

    int status = create_qp(made);

    if (!status)
        status = allocate_rings(made);
    if (!status && !group->srq)
        status = ar_channel_post_receives(made);
    if (status)
        ar_channel_destroy(made);
    else
        *channel = made;
    return status;
}

void ar_channel_stop_qp(struct anyrdma_channel *channel)
{
    if (channel->qp->state != IBV_QPS_INIT && channel->qp->state != IBV_QPS_ERR)
        ibv_modify_qp(channel->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

/* From here on its completions are only counted out. */
static void silence(struct anyrdma_channel *channel)
{
    anyrdma_connection_destroy(channel->connection);
    channel->connection = NULL;
    if (channel->qp)
        ar_channel_stop_qp(channel);
    channel->error = -EPIPE;
    channel->ended = true;
    ar_channel_drop_outgoing(channel);
    ar_list_remove(&channel->work_node);
    ar_list_remove(&channel->ready_node);
}

static bool post_last_request(const struct anyrdma_channel *channel)
{
    struct ibv_send_wr wr = {
        .wr_id = AR_LAST_REQUEST,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
    };
    struct ibv_send_wr *bad_wr;

    return ibv_post_send(channel->qp, &wr, &bad_wr) == 0;
}

void ar_channel_leave(struct anyrdma_channel *channel)
{
    struct anyrdma_group *group = channel->group;

    silence(channel);
    /* In INIT it has no completions, and if it could not be stopped nothing else will stop it. */
    if (channel->qp->state != IBV_QPS_ERR) {
        ar_channel_destroy(channel);
        return;
    }
    channel->destroy_ns =
        ar_now_ns() + (post_last_request(channel) ? SEND_FLUSH_NS : RECEIVE_FLUSH_NS);
    ar_list_remove(&channel->member_node);
    ar_list_append(&group->closed, &channel->member_node);
    group->open_count--;
    group->closed_count++;
}

void ar_channel_on_last_request(struct anyrdma_channel *channel)
{
    if (!channel->destroy_ns || channel->is_flushed)
        return;
    channel->is_flushed = true;
    channel->group->flushed_count++;
    channel->destroy_ns = channel->group->srq ? ar_now_ns() + RECEIVE_FLUSH_NS : 1;
    ar_channel_drop_sends(channel);
    ar_channel_drop_incoming(channel);
}

void ar_group_bury(struct anyrdma_group *group, uint64_t now_ns)
{
    ar_list_for_each(struct anyrdma_channel, channel, &group->closed, member_node) {
        if (channel->destroy_ns > now_ns)
            return;
        ar_channel_destroy(channel);
    }
}

static void destroy_qp(struct anyrdma_channel *channel)
{
    struct anyrdma_channel **link = ar_group_bucket(channel->group, channel->qp_number);

    while (*link != channel)
        link = &(*link)->next_in_table;
    *link = channel->next_in_table;
    ibv_destroy_qp(channel->qp);
}

void ar_channel_destroy(struct anyrdma_channel *channel)
{
    struct anyrdma_group *group = channel->group;

    silence(channel);
    if (channel->qp)
        destroy_qp(channel);
    ar_channel_drop_sends(channel);
    ar_channel_drop_incoming(channel);
    ar_channel_drop_receives(channel);
    ar_list_remove(&channel->member_node);
    group->flushed_count -= channel->is_flushed;
    if (channel->destroy_ns)
        group->closed_count--;
    else
        group->open_count--;
    free(channel->private_data);
    free(channel->inbox);
    free(channel->slots);
    free(channel);
}
