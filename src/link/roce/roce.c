#include "link/roce/roce.h"

#include "base/clock.h"
#include "link/roce/groups.h"
#include "link/roce/inquiry.h"
#include "link/roce/management.h"
#include "link/roce/receiver.h"
#include "link/roce/relay_service.h"
#include "link/roce/roce_qp.h"

static enum ar_send_result send_request(struct ar_qp *qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer)
{
    return ar_transport_send(&ar_roce_qp_of(qp)->transport, wqe, buffer, ar_now_ns());
}

static uint32_t expected_psn(const struct ar_qp *qp)
{
    return ar_roce_qp_of(qp)->transport.responder.expected_psn;
}

static const struct ar_link operations = {
    .attach = ar_roce_qp_create,
    .detach = ar_roce_qp_destroy,
    .send = send_request,
    .end_burst = ar_roce_qp_end_burst,
    .expected_psn = expected_psn,
    .join = ar_groups_join,
    .leave = ar_groups_leave,
    .send_mad = ar_management_send,
    .listen = ar_management_listen,
};

int ar_roce_link_add(struct ar_device *device, struct ar_carrier *carrier)
{
    struct ar_roce_link *link = ar_process_allocate(sizeof(*link));

    if (!link)
        return ENOMEM;
    link->device = device;
    link->carrier = carrier;
    ar_list_init(&link->groups);
    ar_remotes_init(&link->remotes, carrier->buffer_bytes);
    device->port.link_state[AR_LINK_ROCE] = link;
    device->port.links[AR_LINK_ROCE] = &operations;
    ar_relay_service_start(link);
    ar_receiver_start(link);
    ar_inquiry_start(link);
    if (carrier->await_ready)
        carrier->await_ready(carrier);
    return 0;
}
