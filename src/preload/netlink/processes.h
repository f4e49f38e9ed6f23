/* Asking this user's processes on the host what they hold of a device. */
#pragma once

#include "base/nlattr.h"
#include "core/device/device.h"

/*
 * Adds the entries of probe/resources.h from each process that has a device of this name, with its
 * id. One that does not answer is left out, with a warning. Returns 0 or an explained errno value.
 */
int ar_netlink_ask_processes(const struct ar_device *device, struct ar_nl_buffer *entries);
