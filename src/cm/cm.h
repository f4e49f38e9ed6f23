/*
 * rdma_cm as the kernel offers it through /dev/infiniband/rdma_cm: librdmacm opens an event
 * channel, and writes the commands of <rdma/rdma_user_cm.h> to its descriptor.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "core/device/device.h"

struct ar_cm_hooks;

/* From the device's `add_parts`: starts its host's connection manager. Returns 0 or ENOMEM. */
int ar_cm_add(struct ar_device *device, const struct ar_cm_hooks *hooks);

/* The host has gone for good: connections end, and listeners are told of a device's removal. */
void ar_cm_lose_host(const struct ar_host *host);

/* The device was unplugged: each id on it is told so. False if that must be tried again later. */
bool ar_cm_remove_device(const struct ar_device *device);

/* Starts all devices, and opens an event channel. Returns its descriptor, or -1 and errno. */
int ar_cm_open(struct ar_host *host, int flags);

/* Before the program closes these descriptors, which need not be channels. Keeps errno. */
void ar_cm_close(const struct ar_host *host, unsigned int first, unsigned int last);

/* Whether `fd` is the channel that this thread opened last. Safe in a signal handler. */
bool ar_cm_just_opened(int fd);

/*
 * Runs a command, and returns as write(2) does; if `fd` is no channel, -1 with errno as it was.
 * Waiting for an event is a cancellation point.
 */
ssize_t ar_cm_write(const struct ar_host *host, int fd, const void *data, size_t size);
