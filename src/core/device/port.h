/* The port's state and its GID table, which follow the host's interfaces. */
#pragma once

#include "core/device/device.h"

/* These work before the device starts. ar_port_gid() is false for an empty slot. */
bool ar_port_gid(struct ar_device *device, uint32_t index, struct ar_gid *entry);
int ar_port_find_gid(struct ar_device *device, const union ibv_gid *gid); /* its index, or -1 */
enum ibv_gid_type ar_port_gid_type(const struct ar_device *device, uint32_t index);
bool ar_port_is_this_host(struct ar_device *device, const union ibv_gid *gid);
void ar_port_describe(struct ar_device *device, struct ibv_port_attr *attr);

/* The device that has this GID, and is not unplugged; of several, the first that is up. Or NULL. */
struct ar_device *ar_host_find_device(const struct ar_host *host, const union ibv_gid *gid);

/* As pulling its cable. From anywhere: its QPs and the events follow on the progress thread. */
void ar_port_disable(struct ar_device *device, bool disabled);

/* Follows the interfaces from now on. Returns 0 or an explained errno value. */
int ar_port_start(struct ar_device *device);

/* Looks at the host again, and raises events for what has changed. Outside any engine. */
void ar_port_refresh(struct ar_device *device);
