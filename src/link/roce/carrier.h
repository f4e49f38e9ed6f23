/*
 * A carrier moves whole packets, in batches, between the RoCE link and a network. Its packets
 * start at the BTH and have no ICRC: that covers IP fields which only the owner of the socket
 * knows, so the UDP carrier adds and checks it. A carrier may lose any packet.
 */
#pragma once

#include "base/copy.h"
#include "core/host/address.h"

enum {
    AR_CARRIER_BATCH = 64, /* the most frames in one `send` */
};

/*
 * A packet to send: both parts, then zeros up to a multiple of four bytes. The payload may be the
 * program's memory. If that faults, the packet is lost, and sending it again reports the error.
 */
struct ar_frame {
    const uint8_t *head; /* at least the BTH; a multiple of four bytes */
    const void *payload;
    uint32_t head_length;
    uint32_t payload_length;
};

/* A packet that arrived, padding included: a multiple of four bytes, and at least a BTH. */
struct ar_inbound {
    const struct ar_address *address; /* as the sender saw it; ifindex is where it came in */
    const uint8_t *data;
    uint32_t length;
};

struct ar_carrier {
    /* Readable when `receive` has something. */
    int fd;

    /* How much can wait in it, counted as a socket's buffer is; 0 if that is unknown. */
    uint32_t buffer_bytes;

    /* From any thread, at any time. Keeps no pointer. May wait a moment for room. */
    void (*send)(struct ar_carrier *carrier, const struct ar_address *address,
                 const struct ar_frame *frames, size_t count);

    /* One thread at a time; never waits. The packets last until the next call. 0 if none is left.
     */
    size_t (*receive)(struct ar_carrier *carrier, const struct ar_inbound **packets);

    /* Starts or stops receiving a multicast group on an interface. 0 or an errno value. */
    int (*subscribe)(struct ar_carrier *carrier, const union ibv_gid *group, uint32_t ifindex,
                     bool member);

    /* Frees it. NULL in one that a device has, which lasts as long as the process. */
    void (*close)(struct ar_carrier *carrier);

    /* May be NULL. Once, when `receive` has begun to be called. May wait a moment. */
    void (*await_ready)(struct ar_carrier *carrier);

    /* May be NULL. Whether anybody waits for `fd`; while not, `receive` is called all the time. */
    void (*set_watched)(struct ar_carrier *carrier, bool watched);

    /* May be NULL. Whether what fills it runs on the caller's CPU, so that spinning brings nothing.
     */
    bool (*needs_this_cpu)(struct ar_carrier *carrier);

    /* May be NULL. Whether sending there would have it make a connection, which takes time. */
    bool (*would_connect)(struct ar_carrier *carrier, const struct ar_address *address);

    /* May be NULL. An ACK is overdue, so packets may be misdirected. From any thread. */
    void (*suspect_loss)(struct ar_carrier *carrier);

    /* May be NULL. A QP begins or ceases to take packets, maybe from other hosts. Any thread. */
    void (*expect_qp)(struct ar_carrier *carrier, bool is_far, bool begins);

    /* May be NULL. The link's `listen`. */
    void (*expect_requests)(struct ar_carrier *carrier, uint16_t port, bool begins);

    /* May be NULL. How much `send` can take now, counted as `buffer_bytes` is. From any thread. */
    uint32_t (*room)(struct ar_carrier *carrier);

    /* May be NULL. Changes when packets that had reached this host are lost before `receive`. */
    uint32_t (*count_drops)(struct ar_carrier *carrier);

    /*
     * May be NULL. In place of inquiries, for a carrier whose packets may wait in a go-between:
     * whether all that was sent before `sent_ns` has left this host or, if `is_here`, was handled
     * by the owner of `block`. It finds out if it does not know. Sets when it last learnt of a
     * loss on that way, or 0. From any thread.
     */
    bool (*confirm)(struct ar_carrier *carrier, uint32_t block, bool is_here, uint64_t sent_ns,
                    uint64_t now_ns, uint64_t *lost_ns);
};

/* Whether packets for both addresses have the same IP header. */
static inline bool ar_same_route(const struct ar_address *a, const struct ar_address *b)
{
    return ar_gid_equal(&a->dgid, &b->dgid) && ar_gid_equal(&a->sgid, &b->sgid) &&
           a->ifindex == b->ifindex && a->flow_label == b->flow_label &&
           a->traffic_class == b->traffic_class && a->hop_limit == b->hop_limit &&
           a->is_pinned == b->is_pinned;
}

static inline uint32_t ar_frame_length(const struct ar_frame *frame)
{
    return frame->head_length + (uint32_t)ar_align_up(frame->payload_length, 4);
}

/* Writes ar_frame_length() bytes. False if the payload faults. */
static inline bool ar_frame_flatten(const struct ar_frame *frame, uint8_t *to)
{
    memset(to + ar_frame_length(frame) - 4, 0, 4);
    memcpy(to, frame->head, frame->head_length);
    return !frame->payload_length ||
           ar_copy_out(to + frame->head_length, frame->payload, frame->payload_length);
}
