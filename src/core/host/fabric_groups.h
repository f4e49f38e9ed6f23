/* The members of a fabric's multicast groups, each an empty file. `group` is a GID in hexadecimal.
 */
#pragma once

#include "core/host/fabric.h"

/* Returns 0 or an errno value. */
int ar_fabric_group_join(const struct ar_fabric *fabric, const char *group, uint32_t qpn);
void ar_fabric_group_leave(const struct ar_fabric *fabric, const char *group, uint32_t qpn);

/* Visits the members of all groups, some of which may have died. False and errno on failure. */
bool ar_fabric_groups_walk(const struct ar_fabric *fabric,
                           bool (*visit)(const char *group, uint32_t qpn, void *argument),
                           void *argument);
