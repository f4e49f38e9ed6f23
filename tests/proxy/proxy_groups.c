/* Joins multicast groups until that fails, leaves one, and joins the one that had failed. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

static union ibv_gid group(uint8_t number)
{
    return (union ibv_gid){.raw = {[10] = 0xff, 0xff, 239, 0, 0, number}};
}

static int attach(struct ibv_qp *qp, uint8_t number)
{
    const union ibv_gid gid = group(number);

    return ibv_attach_mcast(qp, &gid, 0);
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    struct ibv_cq *cq = pd ? ibv_create_cq(context, 1, NULL, NULL, 0) : NULL;
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD};
    struct ibv_qp *qp = cq ? ibv_create_qp(pd, &init) : NULL;
    const union ibv_gid first = group(1);
    uint8_t number = 1;
    int error;

    CHECK(qp);
    while (!(error = attach(qp, number)))
        CHECK(++number);
    CHECK(error == ENOMEM && number > 1);
    CHECK(!ibv_detach_mcast(qp, &first, 0) && !attach(qp, number));
    CHECK(attach(qp, 1) == ENOMEM);
    return 0;
}
