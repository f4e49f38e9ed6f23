/* Keeping track of the contexts and objects that a program has. */
#pragma once

#include "core/memory/pd.h"

/* Starts the device, and makes a new or an inherited context this process's. */
int ar_context_register(struct ar_context *context);

/* Points the inline verbs of a context and its objects at device->verbs. Under device->lock. */
void ar_context_bind(struct ar_context *context);

/*
 * Lists an object in its context, as a user of `pd` unless that is NULL. Returns 0 or an explained
 * errno value: ENOMEM past the device's limit. A forked child may use its parent's context or PD.
 */
int ar_object_add(struct ar_object *object, void *public, struct ibv_context *context,
                  struct ibv_pd *pd, enum ar_kind kind);

/* Allocates a zeroed `type` and adds its member `object`. NULL and errno on failure. */
#define ar_object_create(type, context, pd, kind) \
    ((type *)ar_object_allocate(sizeof(type), offsetof(type, object), context, pd, kind))
void *ar_object_allocate(size_t size, size_t offset, struct ibv_context *context, struct ibv_pd *pd,
                         enum ar_kind kind);

/* From now on `used` cannot be destroyed before `object`. */
void ar_object_use(struct ar_object *object, struct ar_object *used);

/*
 * Calls `release`, unless it is NULL, with the public struct, and then frees the object. Refuses
 * with EBUSY while it has users. One that was inherited through fork is left alone.
 */
int ar_object_destroy(struct ar_object *object, void (*release)(void *public));
