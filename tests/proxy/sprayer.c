/* Usage: sprayer COUNT. Sends one datagram to each of so many addresses from 10.77.128.1 on. */
#include <stdlib.h>

#include "harness/check.h"
#include "harness/qp.h"

int main(int argc, char **argv)
{
    struct ibv_context *context = open_test_device();
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_UD,
                                    .sq_sig_all = 1};
    struct address peer = {.gid.raw = {[10] = 0xff, 0xff, 10, 77}};
    struct ibv_port_attr port;
    struct ibv_qp *qp;

    CHECK(argc == 2 && pd && cq && (qp = ibv_create_qp(pd, &init)));
    CHECK_OK(ibv_query_port(context, PORT, &port));
    bring_up(qp, usual_qp_attr(&port, 0, 0, &peer));
    for (unsigned long number = 1; number <= strtoul(argv[1], NULL, 10); number++) {
        peer.gid.raw[14] = (uint8_t)(128 + number / 256);
        peer.gid.raw[15] = (uint8_t)number;

        struct ibv_ah_attr path = path_from(&port, 0, &peer);
        struct ibv_send_wr wr = {.opcode = IBV_WR_SEND,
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
