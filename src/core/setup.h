/*
 * Making a device, and stacking layers on it. A layer is a table whose entries do something of
 * their own and call those of the table below.
 */
#pragma once

#include "core/verbs/query.h"

/* Starts nothing. The device and its host must last as long as the process. */
void ar_device_init(struct ar_device *device, const struct ar_device_config *config);

struct ar_verbs_layer {
    struct ar_verbs verbs;
    const struct ar_verbs *below;
};

/*
 * These put a layer on top, for good, also while the device is in use. Outside any engine, and one
 * call at a time. An entry of `own` that is NULL is taken from below.
 */
void ar_device_stack_verbs(struct ar_device *device, struct ar_verbs_layer *layer,
                           const struct ar_verbs *own);
/* The caller fills in `link` from ar_device_link(). A forked child starts without the layer. */
void ar_device_stack_link(struct ar_device *device, enum ar_link_id id, const struct ar_link *link);
