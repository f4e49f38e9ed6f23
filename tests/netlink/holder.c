/* Usage: holder DEVICE_INDEX QPS. Holds a UD QP in RESET and so many RC QPs in INIT, until killed.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness/check.h"

int main(int argc, char **argv)
{
    static char memory[5000];

    CHECK(argc == 3);
    struct ibv_context *context =
        ibv_open_device(ibv_get_device_list(NULL)[strtol(argv[1], NULL, 10)]);
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    CHECK(pd && cq && ibv_reg_mr(pd, memory, sizeof(memory), 0));
    CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));

    for (long i = 0; i <= strtol(argv[2], NULL, 10); i++) {
        struct ibv_qp_init_attr init = {
            .send_cq = cq, .recv_cq = cq, .cap = {1, 1}, .qp_type = i ? IBV_QPT_RC : IBV_QPT_UD};
        struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
        const int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
        struct ibv_qp *qp = ibv_create_qp(pd, &init);

        CHECK(qp && (!i || !ibv_modify_qp(qp, &attr, mask)));
        printf("%u ", qp->qp_num);
    }
    puts("ready");
    fflush(stdout);
    pause();
}
