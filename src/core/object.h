/* Contexts, and what every object has in common: an owner, a count of users, and a limit. */
#pragma once

#include <infiniband/verbs.h>

#include "base/fork.h"
#include "base/list.h"
#include "core/event_queue.h"
#include "core/limits.h"

struct ar_context {
    struct verbs_context verbs;
    uint32_t generation;
    struct ar_list node;
    struct ar_list objects[AR_KIND_COUNT];
    struct ar_event_queue events;
};

struct ar_object {
    struct ar_list node;
    enum ar_kind kind;
    uint32_t generation;
    _Atomic uint32_t users; /* objects that must go first */
};

static inline struct ar_context *ar_to_context(struct ibv_context *context)
{
    return ar_container_of(context, struct ar_context, verbs.context);
}

const char *ar_kind_name(enum ar_kind kind);

/* Starts the device in this process, unless it runs already. Returns 0 or an errno value. */
int ar_device_start(void);

/* Guards the lists of contexts and objects. Never held while entering an engine. */
void ar_device_lock(void);
bool ar_device_try_lock(void);
void ar_device_unlock(void);
extern struct ar_list ar_contexts;

/* Starts the device, and makes a new or an inherited context this process's. */
int ar_context_enlist(struct ar_context *context);

/* Zeroed memory in cache lines of its own, so that two threads' objects share none. */
void *ar_allocate_object(size_t size);

/* Counts a new object, or refuses it past the limit. Revives a context that was inherited. */
int ar_object_add(struct ar_object *object, struct ibv_context *context, enum ar_kind kind);

/* Takes the object off its context's list, or refuses with EBUSY while it has users. */
int ar_object_remove(struct ar_object *object);

/* busy.c: explains which objects use this one, and returns EBUSY. */
int ar_refuse_busy(const struct ar_object *object);

/* An object from before a fork belongs to the parent: destroying it does nothing, the rest fail. */
static inline bool ar_object_inherited(const struct ar_object *object)
{
    return object->generation != ar_fork_generation;
}

/* Explains, and returns the errno value for the use of an inherited object. */
int ar_refuse_inherited(void);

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
