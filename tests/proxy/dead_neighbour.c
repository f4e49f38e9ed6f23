/* A preload that acts as Linux does on RoCE when a peer's GID does not answer. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((visibility("default"))) int ibv_modify_qp(struct ibv_qp *qp,
                                                         struct ibv_qp_attr *attr, int attr_mask)
{
    __typeof__(ibv_modify_qp) *next = dlsym(RTLD_NEXT, "ibv_modify_qp");

    if (!(attr_mask & IBV_QP_AV))
        return next(qp, attr, attr_mask);
    sleep(1);
    dprintf(STDERR_FILENO, "waited for a neighbour\n");
    return errno = ETIMEDOUT;
}
