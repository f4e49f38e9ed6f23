/* What the device says about itself. */
#pragma once

#include "core/device/device.h"

int ar_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                       struct ibv_device_attr_ex *attr, size_t size);
int ar_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);
int ar_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                  size_t size);
int ar_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                    struct ibv_gid_entry *entry, uint32_t flags);
int ar_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey);

/* What ibv_query_device reports, without a context. */
struct ibv_device_attr ar_device_attributes(struct ar_device *device);
