#include "core/verbs/busy.h"

#include <stdio.h>

enum {
    NAMED_USERS = 4
};

static bool uses(const struct ar_object *user, const struct ar_object *used)
{
    for (size_t i = 0; i < AR_MAX_USES; i++)
        if (user->uses[i] == used)
            return true;
    return false;
}

static void name_user(const struct ar_object *user, char *text, size_t size)
{
    const struct ibv_qp *qp = user->public;
    const struct ibv_mr *mr = user->public;

    if (user->kind == AR_KIND_QP)
        snprintf(text, size, ", QP %#x", qp->qp_num);
    else if (user->kind == AR_KIND_MR)
        snprintf(text, size, ", memory region %#x (%zu bytes at %p)", mr->lkey, mr->length,
                 mr->addr);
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
