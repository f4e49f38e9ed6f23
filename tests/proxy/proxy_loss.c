/*
 * Posts a send that can never be answered and a receive, listens on a port, says "ready", and then
 * sleeps on each kind of event in turn. It prints what wakes it.
 */
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/qp_steps.h"

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

static void start_work(struct ibv_qp *qp)
{
    /* With no time-out, nothing but the loss of the proxy ends the send. */
    struct ibv_qp_attr attr = {
        .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = 2, .ah_attr.port_num = 1};
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_recv_wr receive = {0};
    struct ibv_send_wr *bad_send;
    struct ibv_recv_wr *bad_receive;

    CHECK(!ar_qp_step_to_rts(qp, attr));
    CHECK(!ibv_post_recv(qp, &receive, &bad_receive) && !ibv_post_send(qp, &send, &bad_send));
}

static void report_completions(struct ibv_comp_channel *channel)
{
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *unused;

    CHECK(!ibv_get_cq_event(channel, &cq, &unused));
    for (int found = 0; found < 2;)
        if (ibv_poll_cq(cq, 1, &wc) == 1)
            printf("%d: %s\n", ++found, ibv_wc_status_str(wc.status));
}

static void report_events(struct ibv_context *context, struct rdma_event_channel *channel)
{
    struct ibv_async_event event;
    struct rdma_cm_event *cm_event;
    struct ibv_port_attr port;

    do {
        CHECK(!ibv_get_async_event(context, &event));
        puts(ibv_event_type_str(event.event_type));
        ibv_ack_async_event(&event);
    } while (event.event_type != IBV_EVENT_DEVICE_FATAL);
    CHECK(!rdma_get_cm_event(channel, &cm_event) && !ibv_query_port(context, 1, &port));
    printf("%s\n%s\n", rdma_event_str(cm_event->event), ibv_port_state_str(port.state));
}

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;

    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 1));

    struct ibv_context **devices = rdma_get_devices(NULL);
    CHECK(devices);
    struct ibv_context *context = devices[0];
    rdma_free_devices(devices);

    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_comp_channel *completions = ibv_create_comp_channel(context);
    struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, completions, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = pd && completions && cq ? ibv_create_qp(pd, &init) : NULL;

    CHECK(qp && !ibv_req_notify_cq(cq, 0));
    start_work(qp);
    puts("ready");
    report_completions(completions);
    report_events(context, channel);
    return 0;
}
