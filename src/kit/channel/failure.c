#include "kit/channel/failure.h"

#include <stdio.h>

void ar_channel_break(struct anyrdma_channel *channel, int status, enum ar_flow_blame blame)
{
    if (channel->error)
        return;
    /* These two mean "try again" to the caller, so they cannot stand for a broken channel. */
    channel->error = status == -EAGAIN || status == -ENOBUFS ? -EIO : status;
    channel->blame = blame;
    snprintf(channel->message, sizeof(channel->message), "%s", anyrdma_error_message());
    ar_channel_mark_busy(channel);
}

void ar_channel_distrust(struct anyrdma_channel *channel)
{
    channel->protocol_error = true;
    ar_channel_break(channel, -EPROTO, AR_FLOW_BLAMES_PEER);
}

void ar_group_break(struct anyrdma_group *group)
{
    if (group->error)
        return;
    group->error = -EIO;
    snprintf(group->message, sizeof(group->message), "%s", anyrdma_error_message());
    ar_list_for_each(struct anyrdma_channel, channel, &group->open, member_node)
        ar_channel_break(channel, -EIO, AR_FLOW_BLAMES_ITSELF);
}

/* Asks the device, since the port's cache is only as new as the last events that were read. */
static bool own_port_is_down(const struct anyrdma_group *group)
{
    struct anyrdma_port_info info;
    struct ibv_port_attr attributes;

    anyrdma_port_get_info(group->port, &info, sizeof(info));
    return !ibv_query_port(anyrdma_port_context(group->port), info.port_number, &attributes) &&
           attributes.state != IBV_PORT_ACTIVE;
}

struct verdict {
    int error;
    enum ar_flow_blame blame;
    const char *text;
};

static struct verdict judge(const struct anyrdma_channel *channel, const struct ibv_wc *wc)
{
    const struct verdict own = {EIO, AR_FLOW_BLAMES_ITSELF, "a request failed at this end"};

    switch (wc->status) {
    case IBV_WC_RETRY_EXC_ERR:
        if (own_port_is_down(channel->group))
            return (struct verdict){ENETDOWN, AR_FLOW_BLAMES_ITSELF, "this end's port is down"};
        return (struct verdict){ECONNRESET, AR_FLOW_BLAMES_NOBODY, "the peer is out of reach"};
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return (struct verdict){ECONNRESET, AR_FLOW_BLAMES_NOBODY,
                                "the peer posted no receive within this end's rnr_retry"};
    case IBV_WC_WR_FLUSH_ERR:
        return (struct verdict){ECONNRESET, AR_FLOW_BLAMES_NOBODY,
                                "this end's QP has stopped, as after a request that it refused"};
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
        return (struct verdict){ECONNRESET, AR_FLOW_BLAMES_NOBODY, "a request failed at the peer"};
    case IBV_WC_REM_ACCESS_ERR:
        return (struct verdict){EPROTO, AR_FLOW_BLAMES_PEER,
                                "the peer offered memory that cannot be read"};
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
        if (wc->wr_id & AR_SEND_TAG)
            return own;
        return (struct verdict){EPROTO, AR_FLOW_BLAMES_PEER, "the peer sent what fits no receive"};
    default:
        return own;
    }
}

void ar_channel_on_failure(struct anyrdma_channel *channel, const struct ibv_wc *wc)
{
    if (channel->error)
        return;

    const struct verdict verdict = judge(channel, wc);

    ar_channel_break(channel,
                     ar_fail(verdict.error, "%s: %s", verdict.text, ibv_wc_status_str(wc->status)),
                     verdict.blame);
}
