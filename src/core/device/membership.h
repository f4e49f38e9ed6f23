/* Which engine an object belongs to: creating, merging and dissolving engines. */
#pragma once

#include "core/device/engine.h"

/* Gives the member a new engine, from outside. Returns 0 or ENOMEM. */
int ar_engine_create(struct ar_device *device, struct ar_member *member, bool single_threaded);

/* From outside: makes one engine of both members'. */
void ar_engine_merge(const struct ar_member *a, const struct ar_member *b);

/* From inside. The engine ends with its last member; leave it as usual. */
void ar_engine_add(struct ar_engine *engine, struct ar_member *member);
void ar_engine_remove(struct ar_member *member);
