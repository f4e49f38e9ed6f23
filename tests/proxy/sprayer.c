/*
 * Usage: sprayer COUNT ADDRESS STEP
 *
 * Sends datagrams of 4 KiB to a QP that does not exist. STEP is added to the IPv4 address
 * after each.
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"
#include "harness/qp.h"

int main(int argc, char **argv)
{
    static char payload[4096];
    struct ibv_context *context = open_test_device();
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_UD,
                                    .sq_sig_all = 1};
    struct address peer = {.gid.raw = {[10] = 0xff, 0xff}};
    struct ibv_port_attr port;
    struct ibv_mr *mr = ibv_reg_mr(pd, payload, sizeof(payload), 0);
    struct in_addr first;
    struct ibv_qp *qp;

    CHECK(argc == 4 && inet_pton(AF_INET, argv[2], &first) == 1);
    CHECK(mr && cq && (qp = ibv_create_qp(pd, &init)));
    CHECK_OK(ibv_query_port(context, PORT, &port));
    bring_up(qp, usual_qp_attr(&port, 0, 0, &peer));
    for (uint32_t number = 0; number < strtoul(argv[1], NULL, 10); number++) {
        const uint32_t address = ntohl(first.s_addr) + number * strtoul(argv[3], NULL, 10);

        memcpy(peer.gid.raw + 12, &(uint32_t){htonl(address)}, sizeof(address));

        struct ibv_ah_attr path = path_from(&port, 0, &peer);
        struct ibv_send_wr wr = {
            .sg_list = &(struct ibv_sge){(uintptr_t)payload, sizeof(payload), mr->lkey},
            .num_sge = 1,
            .opcode = IBV_WR_SEND,
            .wr.ud = {ibv_create_ah(pd, &path), 1 << 20, QKEY}};
        struct ibv_send_wr *bad;
        struct ibv_wc wc;

        CHECK(wr.wr.ud.ah && !ibv_post_send(qp, &wr, &bad));
        while (!ibv_poll_cq(cq, 1, &wc))
            continue;
        CHECK(wc.status == IBV_WC_SUCCESS && !ibv_destroy_ah(wr.wr.ud.ah));
    }
    return 0;
}
