/* One request of a program, and the messages that answer it. */
#pragma once

#include <rdma/rdma_netlink.h>

#include "base/nlattr.h"
#include "core/device/device.h"

struct ar_netlink_request {
    struct nlmsghdr header;
    struct ar_nl_span attributes;
    uint32_t port; /* of the program's socket */
    struct ar_nl_buffer *out;
};

static inline bool ar_netlink_is_dump(const struct ar_netlink_request *request)
{
    return request->header.nlmsg_flags & NLM_F_DUMP;
}

static inline bool ar_netlink_get_u32(const struct ar_netlink_request *request, uint16_t type,
                                      uint32_t *value)
{
    return ar_nl_get(request->attributes, type, value, sizeof(*value));
}

/* A message is what is put between a `begin` and the `end` that is given its result. */
size_t ar_netlink_begin_message(const struct ar_netlink_request *request, uint16_t type,
                                uint16_t flags);
void ar_netlink_end_message(const struct ar_netlink_request *request, size_t start);

/* Begins an answer, or a part of a dump, with the index and name of the device if there is one. */
size_t ar_netlink_begin_answer(const struct ar_netlink_request *request, unsigned int command,
                               const struct ar_device *device);

/* The port that it names: 1, 0 for none, or -1 for one that no device of ours has. */
int ar_netlink_named_port(const struct ar_netlink_request *request);
