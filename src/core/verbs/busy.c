#include "core/verbs/busy.h"

#include <stdio.h>

#include "core/memory/region.h"
#include "core/queue/ah.h"
#include "core/queue/xrc.h" /* */

enum {
    NAMED_USERS = 4
};

#define OWNER(type) ar_container_of(user, const struct type, object)
/* Whether a pointer to a public struct, which may be NULL, is that of `used`. */
#define IS_USED(type, pointer) \
    ((pointer) && &ar_container_of(pointer, const struct type, ibv)->object == used)

static bool qp_uses(const struct ar_qp *qp, const struct ar_object *used)
{
    return IS_USED(ar_pd, qp->ibv.pd) || IS_USED(ar_cq, qp->ibv.send_cq) ||
           IS_USED(ar_cq, qp->ibv.recv_cq) || IS_USED(ar_srq, qp->ibv.srq) ||
           (qp->xrc.xrcd && &qp->xrc.xrcd->object == used);
}

static bool uses(const struct ar_object *user, const struct ar_object *used)
{
    switch (user->kind) {
    case AR_KIND_QP:
        return qp_uses(OWNER(ar_qp), used);
    case AR_KIND_SRQ:
        return IS_USED(ar_pd, OWNER(ar_srq)->ibv.pd) ||
               (OWNER(ar_srq)->target.cq && &OWNER(ar_srq)->target.cq->object == used) ||
               (OWNER(ar_srq)->xrcd && &OWNER(ar_srq)->xrcd->object == used);
    case AR_KIND_MW:
        return IS_USED(ar_pd, OWNER(ar_mw)->ibv.pd);
    case AR_KIND_MR:
        return IS_USED(ar_pd, OWNER(ar_mr)->ibv.pd) ||
               (OWNER(ar_mr)->dm && &OWNER(ar_mr)->dm->object == used);
    case AR_KIND_AH:
        return IS_USED(ar_pd, OWNER(ar_ah)->ibv.pd);
    case AR_KIND_CQ:
        return IS_USED(ar_comp_channel, OWNER(ar_cq)->ibv.channel) ||
               (OWNER(ar_cq)->parent_domain && &OWNER(ar_cq)->parent_domain->object == used);
    case AR_KIND_PD:
        return IS_USED(ar_pd, OWNER(ar_pd)->parent.pd) || IS_USED(ar_td, OWNER(ar_pd)->parent.td);
    default:
        return false;
    }
}

static void name_user(const struct ar_object *user, char *text, size_t size)
{
    if (user->kind == AR_KIND_QP)
        snprintf(text, size, ", QP %#x", OWNER(ar_qp)->ibv.qp_num);
    else if (user->kind == AR_KIND_MR)
        snprintf(text, size, ", memory region %#x (%zu bytes at %p)", OWNER(ar_mr)->ibv.lkey,
                 OWNER(ar_mr)->ibv.length, OWNER(ar_mr)->ibv.addr);
    else
        snprintf(text, size, ", one %s",
                 user->kind == AR_KIND_PD ? "parent domain" : ar_kind_name(user->kind));
}

int ar_refuse_busy(struct ar_device *device, const struct ar_object *object)
{
    char names[NAMED_USERS * 80] = "";
    uint32_t count = 0;

    pthread_mutex_lock(&device->lock);
    ar_list_for_each(struct ar_context, context, &device->contexts, node)
        for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
            ar_list_for_each(struct ar_object, user, &context->objects[kind], node)
                if (uses(user, object) && count++ < NAMED_USERS)
                    name_user(user, names + strlen(names), sizeof(names) - strlen(names));
    pthread_mutex_unlock(&device->lock);
    if (count > NAMED_USERS)
        return ar_refuse(EBUSY, "cannot destroy this %s: it is still used by%s and %u more",
                         ar_kind_name(object->kind), names + 1, count - NAMED_USERS);
    return ar_refuse(EBUSY, "cannot destroy this %s: it is still used by%s",
                     ar_kind_name(object->kind), count ? names + 1 : " another object");
}
