#include "core/verbs/object.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/allocate.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "core/device/start.h"

#define NAMED_USERS 4 /* in the message for EBUSY */
#define BIND(name) __atomic_store_n(&table->name, verbs->name, __ATOMIC_RELEASE);

/* These two write to tables that other threads may be calling through. */

static void bind_object(const struct ar_object *object, const struct ar_verbs *verbs)
{
    if (object->kind == AR_KIND_QP) {
        struct ibv_qp_ex *table = object->public;
        AR_QP_VERBS(BIND)
    } else if (object->kind == AR_KIND_CQ) {
        struct ibv_cq_ex *table = object->public;
        AR_CQ_VERBS(BIND)
    }
}

void ar_context_bind(struct ar_context *context)
{
    const struct ar_verbs *verbs = ar_verbs_of(&context->verbs.context);

    {
        struct ibv_context_ops *table = &context->verbs.context.ops;
        AR_CONTEXT_VERBS(BIND)
    }
    struct verbs_context *table = &context->verbs;
    AR_EXTENDED_VERBS(BIND)
    for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
        ar_list_for_each(struct ar_object, object, &context->objects[kind], node)
            bind_object(object, verbs);
}

/* A forked child must not share its parent's eventfd, so a new one takes over the number. */
static int renew_events(struct ar_context *context)
{
    const int old_fd = context->events.fd;
    const int error = ar_event_queue_init(&context->events, context);

    if (old_fd >= 0 && (error || dup3(context->events.fd, old_fd, O_CLOEXEC) >= 0)) {
        ar_sys_close(context->events.fd);
        context->events.fd = old_fd;
    }
    context->verbs.context.async_fd = context->events.fd;
    /* No command goes through cmd_fd, but programs expect an open descriptor there. */
    context->verbs.context.cmd_fd = context->events.fd;
    return error;
}

int ar_context_register(struct ar_context *context)
{
    struct ar_device *device = ar_device_of(&context->verbs.context);
    int error = ar_device_start(device);

    pthread_mutex_lock(&device->lock);
    if (!error && context->generation != ar_process.generation &&
        !(error = renew_events(context))) {
        for (enum ar_kind kind = 0; kind < AR_KIND_COUNT; kind++)
            ar_list_init(&context->objects[kind]);
        ar_context_bind(context);
        ar_list_append(&device->contexts, &context->node);
        context->generation = ar_process.generation;
    }
    pthread_mutex_unlock(&device->lock);
    return error;
}

static int add(struct ar_object *object, void *public, struct ibv_context *context,
               enum ar_kind kind)
{
    struct ar_device *device = ar_device_of(context);
    struct ar_context *owner = ar_to_context(context);
    const int error = owner->generation == ar_process.generation ? 0 : ar_context_register(owner);

    if (error)
        return error;

    void *origin = device->observer ? device->observer->origin() : NULL;
    pthread_mutex_lock(&device->lock);
    const bool fits = device->object_counts[kind] < device->limits.objects[kind];
    if (fits) {
        device->object_counts[kind]++;
        *object = (struct ar_object){.kind = kind,
                                     .generation = ar_process.generation,
                                     .context = owner,
                                     .public = public,
                                     .origin = origin};
        bind_object(object, device->verbs);
        ar_list_append(&owner->objects[kind], &object->node);
    }
    pthread_mutex_unlock(&device->lock);
    return fits ? 0
                : ar_refuse(ENOMEM,
                            "cannot create another %s: a process may have %u; destroy some, or "
                            "spread them over more processes",
                            ar_kind_name(kind), device->limits.objects[kind]);
}

/* A PD holds nothing that a forked child lacks, so the child can go on using it. */
static int revive(struct ar_pd *pd)
{
    if (ar_likely(!ar_object_inherited(&pd->object)))
        return 0;
    if (pd->parent.pd)
        return ar_refuse_inherited();
    pd->datagram_qps = 0;
    return add(&pd->object, &pd->ibv, pd->ibv.context, AR_KIND_PD);
}

void ar_object_use(struct ar_object *object, struct ar_object *used)
{
    struct ar_object **place = object->uses;

    while (*place)
        place++;
    *place = used;
    used->users++;
}

int ar_object_add(struct ar_object *object, void *public, struct ibv_context *context,
                  struct ibv_pd *pd, enum ar_kind kind)
{
    const int error = (pd ? revive(ar_to_pd(pd)) : 0) ?: add(object, public, context, kind);

    if (!error && pd)
        ar_object_use(object, &ar_to_pd(pd)->object);
    return error;
}

void *ar_object_allocate(size_t size, size_t offset, struct ibv_context *context, struct ibv_pd *pd,
                         enum ar_kind kind)
{
    const bool on_data_path =
        kind == AR_KIND_CQ || kind == AR_KIND_COMP_CHANNEL || kind == AR_KIND_SRQ;
    char *memory = on_data_path ? ar_allocate_object(size) : calloc(1, size);
    const int error =
        memory ? ar_object_add((struct ar_object *)(memory + offset), memory, context, pd, kind)
               : ar_refuse_for(ENOMEM, "cannot create another %s", ar_kind_name(kind));

    if (!error)
        return memory;
    free(memory);
    return ar_fail(error);
}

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

static int refuse_busy(struct ar_device *device, const struct ar_object *object)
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

int ar_object_destroy(struct ar_object *object, void (*release)(void *public))
{
    if (ar_object_inherited(object))
        return 0;

    struct ar_device *device = ar_device_of(&object->context->verbs.context);
    if (object->users)
        return ar_result(refuse_busy(device, object));
    if (release)
        release(object->public);
    pthread_mutex_lock(&device->lock);
    ar_list_remove(&object->node);
    device->object_counts[object->kind]--;
    pthread_mutex_unlock(&device->lock);
    for (size_t i = 0; i < AR_MAX_USES && object->uses[i]; i++)
        object->uses[i]->users--;
    free(object->layer_state);
    free(object->public);
    return 0;
}
