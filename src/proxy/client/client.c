#include "proxy/client/client.h"

#include <sys/epoll.h>

#include "base/options.h"
#include "cm/cm.h"
#include "core/device/port.h"
#include "core/queue/qp_state.h"
#include "core/setup.h"
#include "proxy/client/carrier.h"
#include "proxy/client/verbs.h"

static void fail_qp(struct ar_qp *qp, void *unused)
{
    (void)unused;
    ar_qp_fail(qp, true);
}

/* A fatal device error: a new proxy would know nothing of our QPs and ports. */
static void lose_proxy(struct ar_watch *watch, uint32_t events)
{
    struct ar_proxy_session *session = ar_container_of(watch, struct ar_proxy_session, hang_up);
    struct ar_device *device = session->device;

    (void)events;
    ar_progress_unwatch(watch);
    session->is_lost = true;
    ar_proxy_outbound_close(&session->outbound);
    ar_explain("the proxy on %s has gone, or has dropped this process: every QP fails",
               ar_options()->proxy);
    ar_port_refresh(device);
    ar_device_for_each_qp(device, fail_qp, NULL);
    ar_device_raise_event(device, IBV_EVENT_DEVICE_FATAL);
    ar_cm_lose_host(device->config.host);
}

static int assign_block(struct ar_host *host, uint32_t *block, uint32_t *max_qps)
{
    struct ar_proxy_reply welcome;
    const int error = ar_proxy_session_open(host, &welcome);

    if (error)
        return error;
    *block = welcome.block;
    *max_qps = ar_min(*max_qps, welcome.max_qps);
    return 0;
}

static int claim_port(struct ar_host *host, uint64_t bind_key, bool alone)
{
    const struct ar_proxy_request request = {
        .verb = AR_PROXY_CLAIM_PORT, .bind_key = bind_key, .alone = alone};
    struct ar_proxy_reply reply;

    return ar_proxy_call(host->state, request, &reply);
}

static void release_port(struct ar_host *host, uint64_t bind_key)
{
    const struct ar_proxy_request request = {.verb = AR_PROXY_RELEASE_PORT, .bind_key = bind_key};
    struct ar_proxy_reply reply;

    ar_proxy_call(host->state, request, &reply);
}

const struct ar_host_ops ar_proxy_host_ops = {
    .read_netifs = ar_proxy_read_netifs,
    .find_route = ar_proxy_find_route,
    .assign_block = assign_block,
    .claim = claim_port,
    .release = release_port,
};

/* The proxy must know a connected QP's peer, or it refuses the QP's packets. */
static bool is_tracked_by_proxy(const struct ar_qp *qp)
{
    return qp->type != IBV_QPT_UD && !ar_qp_is_shadow(qp);
}

static struct ar_proxy_peer *peer_entry(const struct ar_qp *qp)
{
    return &ar_proxy_session_of(qp->device)->tables->peers[ar_number_slot(qp->number)];
}

/*
 * The notice is ahead of the QP's own packets in the ring. A neighbour's packets may reach the
 * proxy before it, so those are checked against the table.
 */
static int connect_qp(struct ar_proxy_session *session, const struct ar_qp *qp)
{
    const struct ar_proxy_notice notice = {.qpn = qp->number,
                                           .remote_qpn = qp->attr.dest_qp_num & AR_MULTICAST_QPN};
    int error = 0;

    if (++session->connected_qps > session->max_qps)
        error = ar_refuse(ENOMEM,
                          "QP %#x cannot go to RTR: %u are connected; raise the proxy's max-qps",
                          qp->number, session->max_qps);
    else if (!ar_proxy_notify(&session->outbound, AR_PROXY_CONNECT, &qp->address, &notice))
        error =
            ar_refuse(ENOMEM, "QP %#x cannot go to RTR: no memory to tell the proxy", qp->number);
    if (error) {
        session->connected_qps--;
        return error;
    }
    peer_entry(qp)->gid = qp->address.dgid;
    ar_store_release(&peer_entry(qp)->qpn, notice.remote_qpn);
    return 0;
}

/* If memory runs out, the proxy forgets the peer when the QP's number is next connected. */
static void disconnect(const struct ar_qp *qp)
{
    struct ar_proxy_session *session = ar_proxy_session_of(qp->device);

    if (!is_tracked_by_proxy(qp))
        return;
    ar_store_relaxed(&peer_entry(qp)->qpn, 0);
    ar_proxy_notify(&session->outbound, AR_PROXY_DISCONNECT, &qp->address,
                    &(struct ar_proxy_notice){.qpn = qp->number});
    session->connected_qps--;
}

static int attach(struct ar_qp *qp)
{
    struct ar_proxy_session *session = ar_proxy_session_of(qp->device);

    if (session->is_lost)
        return ar_refuse(ENETDOWN, "QP %#x cannot go to RTR: the proxy is gone", qp->number);

    int error = is_tracked_by_proxy(qp) ? connect_qp(session, qp) : 0;
    if (!error && (error = session->link_below->attach(qp)))
        disconnect(qp);
    return error;
}

static void detach(struct ar_qp *qp)
{
    ar_proxy_session_of(qp->device)->link_below->detach(qp);
    disconnect(qp);
}

int ar_proxy_client_open_carrier(struct ar_device *device, struct ar_carrier **carrier)
{
    struct ar_proxy_session *session = ar_proxy_session_of(device);

    session->device = device;
    session->hang_up = (struct ar_watch){session->socket, lose_proxy};
    return ar_progress_watch(&session->hang_up, EPOLLRDHUP)
               ?: ar_proxy_carrier_open(session, carrier);
}

void ar_proxy_client_start(struct ar_device *device)
{
    struct ar_proxy_session *session = ar_proxy_session_of(device);

    session->link_below = ar_device_link(device, AR_LINK_ROCE);
    session->link = *session->link_below;
    session->link.attach = attach;
    session->link.detach = detach;
    ar_device_stack_link(device, AR_LINK_ROCE, &session->link);
    ar_proxy_stack_verbs(device);
}

/* The priority makes it run after the destructors that send last acknowledgements and DREQs. */
__attribute__((destructor(200))) static void flush_at_exit(void)
{
    ar_for_each_device(device)
        if (device->config.host->ops == &ar_proxy_host_ops && ar_proxy_session_of(device))
            ar_proxy_outbound_finish(&ar_proxy_session_of(device)->outbound);
}
