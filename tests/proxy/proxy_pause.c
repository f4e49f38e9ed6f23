/*
 * Says "ready", and waits for SIGUSR1, by when its proxy is stopped. Then it connects QPs, posts
 * writes that overfill its ring, and leaves a thread waiting for the proxy inside rdma_cm. It says
 * "posted", and prints what comes of it all once the proxy runs again.
 */
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/qp_steps.h"

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

enum {
    BYTES = 1 << 20,
};

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static enum rdma_cm_event_type next_event(struct rdma_event_channel *channel)
{
    struct rdma_cm_event *event;

    CHECK(!rdma_get_cm_event(channel, &event));

    const enum rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    return type;
}

static struct rdma_cm_id *resolve(struct rdma_event_channel *channel)
{
    struct sockaddr_in nobody = loopback(1);
    struct rdma_cm_id *id;

    CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&nobody, 1000));
    CHECK(next_event(channel) == RDMA_CM_EVENT_ADDR_RESOLVED && !rdma_resolve_route(id, 1000));
    CHECK(next_event(channel) == RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

static void *bind_port(void *channel)
{
    struct sockaddr_in address = loopback(2);
    struct rdma_cm_id *id;

    CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(id, (struct sockaddr *)&address));
    return NULL;
}

/* The QP is its own peer, and allows for hardly any silence. */
static void write_to_self(struct ibv_pd *pd, struct ibv_cq *cq, const struct ibv_mr *mr)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    struct ibv_sge sge = {(uintptr_t)mr->addr, BYTES, mr->lkey};
    struct ibv_send_wr write = {.sg_list = &sge,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {(uintptr_t)mr->addr + BYTES, mr->rkey}};
    struct ibv_send_wr *bad;

    CHECK(qp);
    CHECK(!ar_qp_step_to_rts(qp, (struct ibv_qp_attr){.port_num = 1,
                                                      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                                      .path_mtu = IBV_MTU_1024,
                                                      .dest_qp_num = qp->qp_num,
                                                      .timeout = 8,
                                                      .retry_cnt = 1,
                                                      .ah_attr.port_num = 1}));
    CHECK(!ibv_post_send(qp, &write, &bad));
}

int main(void)
{
    static char memory[2 * BYTES];
    sigset_t go;
    pthread_t binder;
    struct ibv_wc wc;

    setvbuf(stdout, NULL, _IOLBF, 0);
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);

    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id = resolve(channel);
    struct ibv_pd *pd = ibv_alloc_pd(id->verbs);
    struct ibv_cq *cq = ibv_create_cq(id->verbs, 2, NULL, NULL, 0);
    CHECK(pd && cq);
    const struct ibv_mr *mr =
        ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    CHECK(mr);
    memset(memory, 7, BYTES);
    puts("ready");
    CHECK(sigwaitinfo(&go, NULL) == SIGUSR1);

    write_to_self(pd, cq, mr);
    write_to_self(pd, cq, mr);
    /* Its retries need rdma_cm's lock on the device's thread. */
    CHECK(!rdma_connect(id, &(struct rdma_conn_param){.qp_num = 2}));
    CHECK(!pthread_create(&binder, NULL, bind_port, channel));
    puts("posted");

    CHECK(!pthread_join(binder, NULL));
    for (int found = 0; found < 2;)
        if (ibv_poll_cq(cq, 1, &wc) == 1)
            printf("%d: %s\n", ++found, ibv_wc_status_str(wc.status));
    CHECK(memcmp(memory, memory + BYTES, BYTES) == 0);
    puts(rdma_event_str(next_event(channel)));
    return 0;
}
