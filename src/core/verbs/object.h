/* Keeping track of the contexts and objects that a program has. */
#pragma once

#include "core/memory/pd.h"

/* Starts the device, and makes a new or an inherited context this process's. */
int ar_context_enlist(struct ar_context *context);

/* Under the device's lock: points the inline verbs of a context and its objects at device->verbs.
 */
void ar_context_bind(struct ar_context *context);

/* Counts a new object, or refuses it past the limit. Revives a context that was inherited. */
int ar_object_add(struct ar_object *object, void *public, struct ibv_context *context,
                  enum ar_kind kind);
/* Takes the object off its context's list, or refuses with EBUSY while it has users. */
int ar_object_remove(struct ar_object *object);

/* The same for one of a PD's users. */
int ar_pd_add_object(struct ar_pd *pd, struct ar_object *object, void *public, enum ar_kind kind);
int ar_pd_remove_object(struct ar_pd *pd, struct ar_object *object);
