/*
 * The transport and rdma_cm run in the client as ever. This file sends their questions about the
 * host to the proxy, tells it whom each QP talks to, and fails everything if it goes away.
 */
#include "proxy/client/client.h"

#include <sys/epoll.h>

#include "base/options.h"
#include "cm/cm.h"
#include "core/events.h"
#include "core/progress.h"
#include "core/qp.h"
#include "link/roce/roce.h"
#include "proxy/client/carrier.h"
#include "proxy/client/session.h"

static const struct ar_link *wire;
static struct ar_watch hang_up;

static void fail_qps(void)
{
    for (uint32_t slot = 0; slot < AR_BLOCK_NUMBERS; slot++) {
        struct ar_qp *qp = ar_qp_enter_number(ar_published.block << AR_BLOCK_BITS | slot);
        if (!qp)
            continue;

        struct ar_engine *engine = ar_qp_engine(qp);
        if (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR) {
            ar_qp_enter_error(qp);
            ar_raise_qp_event(qp, IBV_EVENT_QP_FATAL);
        }
        ar_engine_leave(engine);
    }
}

/* As when an adapter fails. The proxy's knowledge of our QPs and ports has gone with it. */
static void lose_proxy(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    ar_progress_unwatch(watch);
    ar_proxy_session.is_lost = true;
    ar_explain("the proxy on %s has gone, or has dropped this process: every QP fails",
               ar_options()->proxy);
    ar_port_refresh();
    fail_qps();
    ar_raise_port_event(IBV_EVENT_DEVICE_FATAL);
    ar_cm_lose_device();
}

static int take_block(uint32_t *block)
{
    struct ar_proxy_reply welcome;
    const int error = ar_proxy_session_open(&welcome);

    if (error)
        return error;
    *block = welcome.block;
    ar_limits.objects[AR_KIND_QP] = ar_min(ar_limits.objects[AR_KIND_QP], welcome.max_qps);
    return 0;
}

static int open_carrier(struct ar_carrier **carrier)
{
    hang_up = (struct ar_watch){ar_proxy_session.socket, lose_proxy};
    ar_port_refresh();

    const int error = ar_progress_watch(&hang_up, EPOLLRDHUP);
    return error ? error : ar_proxy_carrier_open(carrier);
}

static int find_source(const union ibv_gid *destination, uint32_t scope, struct ar_gid *source)
{
    const struct ar_proxy_request request = {
        .verb = AR_PROXY_FIND_SOURCE, .gid = *destination, .ifindex = scope};
    struct ar_proxy_reply reply;
    const int error = ar_proxy_call(request, &reply);

    if (!error)
        *source = (struct ar_gid){.gid = reply.gid, .ifindex = reply.ifindex};
    return error;
}

static int claim_port(uint64_t position, bool alone)
{
    const struct ar_proxy_request request = {
        .verb = AR_PROXY_CLAIM_PORT, .position = position, .alone = alone};
    struct ar_proxy_reply reply;

    return ar_proxy_call(request, &reply);
}

static void release_port(uint64_t position)
{
    const struct ar_proxy_request request = {.verb = AR_PROXY_RELEASE_PORT, .position = position};
    struct ar_proxy_reply reply;

    ar_proxy_call(request, &reply);
}

static void disconnect(const struct ar_qp *qp)
{
    if (qp->type != IBV_QPT_UD && !qp->is_stand_in)
        ar_proxy_call((struct ar_proxy_request){.verb = AR_PROXY_DISCONNECT, .qpn = qp->number},
                      NULL);
}

static int attach(struct ar_qp *qp)
{
    const struct ar_proxy_request request = {
        .verb = AR_PROXY_CONNECT,
        .qpn = qp->number,
        .gid = qp->address.dgid,
        .remote_qpn = qp->attr.dest_qp_num & AR_MULTICAST_QPN,
    };
    struct ar_proxy_reply reply;

    if (ar_proxy_session.is_lost)
        return ar_refuse(ENETDOWN, "QP %#x cannot go to RTR: the proxy is gone", qp->number);

    int error = qp->type == IBV_QPT_UD ? 0 : ar_proxy_call(request, &reply);
    if (!error && (error = wire->attach(qp)))
        disconnect(qp);
    return error;
}

static void detach(struct ar_qp *qp)
{
    wire->detach(qp);
    disconnect(qp);
}

void ar_proxy_client_register(void)
{
    static const struct ar_gateway gateway = {
        .survey = ar_proxy_survey,
        .take_block = take_block,
        .find_source = find_source,
        .claim_port = claim_port,
        .release_port = release_port,
    };
    static struct ar_link link;

    ar_gateway = &gateway;
    ar_roce_open_carrier = open_carrier;
    ar_roce_link_register(true);
    wire = ar_links[AR_LINK_ROCE];
    link = *wire;
    link.attach = attach;
    link.detach = detach;
    ar_links[AR_LINK_ROCE] = &link;
}
