#include "link/roce/roce.h"

#include "base/clock.h"
#include "base/fork.h"
#include "link/roce/attachment.h"
#include "link/roce/groups.h"
#include "link/roce/receiver.h"
#include "link/roce/shared_port.h"
#include "link/roce/steering.h"

ar_carrier_opener *ar_roce_open_carrier = ar_shared_port_open;

/* A child that kept the parent's socket would keep its packets from everyone once it had gone. */
static void forget(void)
{
    ar_receiver_forget();
    ar_groups_forget();
    ar_relay_forget();
}

static int start(void)
{
    static struct ar_fork_hook hook = {.rank = AR_FORK_LINK, .child = forget};
    struct ar_carrier *carrier;

    if (ar_roce_carrier)
        return 0;
    ar_fork_register(&hook);

    const int error = ar_relay_start() ?: ar_roce_open_carrier(&carrier);
    if (error)
        return error;
    ar_receiver_start(carrier);
    ar_steering_await();
    return 0;
}

static int attach(struct ar_qp *qp)
{
    return ar_attachment_create(qp, ar_roce_carrier);
}

static enum ar_send_result send_request(struct ar_qp *qp, struct ar_wqe *wqe,
                                        const struct ar_buffer *buffer)
{
    return ar_transport_send(&ar_attachment_of(qp)->transport, wqe, buffer, ar_now_ns());
}

void ar_roce_link_register(bool takes_local_traffic)
{
    static struct ar_link link = {
        .start = start,
        .poll = ar_receiver_poll,
        .set_polling = ar_receiver_set_polling,
        .attach = attach,
        .detach = ar_attachment_destroy,
        .send = send_request,
        .flush = ar_attachment_flush,
        .join = ar_groups_join,
        .leave = ar_groups_leave,
    };

    link.takes_local_traffic = takes_local_traffic;
    ar_links[AR_LINK_ROCE] = &link;
}
