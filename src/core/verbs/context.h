/* Opening and closing the device. */
#pragma once

#include <infiniband/verbs.h>

struct ibv_context *ar_open_device(struct ibv_device *device);
int ar_close_device(struct ibv_context *context);
int ar_get_async_event(struct ibv_context *context, struct ibv_async_event *event);
