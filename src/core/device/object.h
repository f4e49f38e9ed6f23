/* Contexts, and what every object has in common: an owner, a count of users, and a limit. */
#pragma once

#include "base/log.h"
#include "core/device/event_queue.h"
#include "core/device/limits.h"
#include "core/process/process.h"

struct ar_context {
    struct verbs_context verbs;
    uint32_t generation; /* of the process in which it is on its device's list */
    struct ar_list node;
    struct ar_list objects[AR_KIND_COUNT];
    struct ar_event_queue events;
};

#define AR_MAX_USES 4 /* a QP has a PD, two CQs and an SRQ */

struct ar_object {
    struct ar_list node;
    enum ar_kind kind;
    uint32_t generation;
    _Atomic uint32_t users; /* objects that must be destroyed first, as `usecnt` in Linux */
    struct ar_object *uses[AR_MAX_USES]; /* those that count it as a user: its PD first */
    struct ar_context *context;
    void *public;      /* the struct that the program holds, which starts the allocation */
    void *layer_state; /* for the device's layers; freed with the object */
    void *origin;      /* what the device's observer said when it was made */
};

static inline struct ar_context *ar_to_context(struct ibv_context *context)
{
    return ar_container_of(context, struct ar_context, verbs.context);
}

/* An object from before a fork belongs to the parent: destroying it does nothing, the rest fail. */
static inline bool ar_object_inherited(const struct ar_object *object)
{
    return object->generation != ar_process.generation;
}

/* Explains, and has the errno value for the use of an inherited object. */
#define ar_refuse_inherited() \
    ar_refuse(EIO, "this object was created before fork(), and only the parent can use it")

/* For verbs that return an errno value: some programs read errno instead. */
static inline int ar_result(int error)
{
    if (error)
        errno = error;
    return error;
}

/* For constructors: sets errno and returns NULL. */
static inline void *ar_fail(int error)
{
    errno = error;
    return NULL;
}
