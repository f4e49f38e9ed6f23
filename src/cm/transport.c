#include "cm/transport.h"

#include "base/log.h"
#include "cm/lock.h"
#include "cm/peer.h"
#include "cm/registry.h"
#include "link/roce/management.h"

_Static_assert((int)AR_MAD_BYTES == (int)AR_CM_MAD_BYTES, "a message is one MAD");

struct ar_cm_hooks ar_cm_hooks;

/* The same address, as its other end sees it. */
static struct ar_address reversed(const struct ar_address *address)
{
    struct ar_address result = *address;

    result.sgid = address->dgid;
    result.dgid = address->sgid;
    return result;
}

static void trace(const char *verb, const struct ar_cm_path *path,
                  const struct ar_cm_message *message)
{
    ar_log(AR_LOG_DEBUG, "rdma_cm: %s %s %08x>%08x %s", verb, ar_cm_type_name(message->type),
           message->local_id, message->remote_id,
           ar_cm_on_wire(&path->address) ? "on the wire" : "on this host");
}

static void deliver(const struct ar_cm_path *path, const uint8_t mad[AR_CM_MAD_BYTES])
{
    struct ar_cm_message message;

    if (!ar_cm_message_decode(mad, AR_CM_MAD_BYTES, &message)) {
        ar_log(AR_LOG_INFO, "rdma_cm: dropped a MAD of an unknown kind from %s",
               ar_gid_text(&path->address.dgid).text);
        return;
    }
    trace("received", path, &message);
    ar_cm_message_arrived(path, &message);
}

static void receive_from_wire(const struct ar_address *address, const uint8_t mad[AR_MAD_BYTES])
{
    struct ar_cm_path path = {.address = reversed(address)};

    if (ar_gid_is_multicast(&address->dgid) || ar_gid_is_multicast(&address->sgid))
        return;
    path.address.link = AR_LINK_ROCE;
    ar_cm_lock();
    deliver(&path, mad);
    ar_cm_unlock();
}

void ar_cm_peer_delivered(struct ar_cm_peer *peer, const struct ar_cm_frame *frame)
{
    const struct ar_cm_path path = {
        .address.sgid = frame->address.sgid,
        .address.dgid = frame->address.dgid,
        .address.ifindex = frame->address.ifindex,
        .address.link = frame->forwarded ? AR_LINK_ROCE : AR_LINK_LOCAL,
        .peer = frame->forwarded ? NULL : peer,
        .forwarded = frame->forwarded,
    };

    if (frame->forwarded && !ar_links[AR_LINK_ROCE])
        ar_explain("rdma_cm: ignored a request from %s, since this process runs without --net",
                   ar_gid_text(&path.address.dgid).text);
    else
        deliver(&path, frame->mad);
}

void ar_cm_transport_register(void)
{
    ar_management_set_handler(receive_from_wire);
}

int ar_cm_path_to_listener(struct ar_cm_path *path, const struct ar_cm_address *destination)
{
    struct ar_cm_claim *claim;
    int error = ECONNREFUSED;

    if (!ar_cm_address_is_local(&destination->gid))
        return 0;
    const uint32_t tag = ar_cm_port_listener(destination, &claim);
    if (tag != AR_CM_NOBODY) {
        path->peer = ar_cm_peer_reach(tag);
        error = path->peer ? 0 : errno;
    }
    return ar_cm_on_wire(&path->address) ? 0 : error;
}

void ar_cm_path_to_requester(struct ar_cm_path *path, uint32_t tag)
{
    if (!path->peer && ar_cm_address_is_local(&path->address.dgid))
        path->peer = ar_cm_peer_reach(tag);
}

void ar_cm_transport_send(const struct ar_cm_path *path, const struct ar_cm_message *message)
{
    struct ar_cm_frame frame = {.address = reversed(&path->address)};

    trace("sent", path, message);
    ar_cm_message_encode(message, frame.mad);
    if (ar_cm_hooks.sent_locally && !ar_cm_on_wire(&path->address))
        ar_cm_hooks.sent_locally(&path->address, frame.mad);
    if (ar_cm_on_wire(&path->address))
        ar_management_send(&path->address, frame.mad);
    else if (path->peer)
        ar_cm_peer_send(path->peer, &frame);
}

bool ar_cm_transport_forward(const struct ar_cm_path *path, const struct ar_cm_message *message,
                             uint32_t tag)
{
    struct ar_cm_frame frame = {.forwarded = true, .address = path->address};

    if (!ar_cm_on_wire(&path->address) || path->forwarded || tag == AR_CM_NOBODY ||
        tag == ar_cm_own_tag())
        return false;
    struct ar_cm_peer *peer = ar_cm_peer_reach(tag);
    /* If the owner lives but we lack the means to reach it, the sender will try again. */
    if (!peer)
        return errno != ECONNREFUSED && errno != EACCES;
    trace("forwarded", path, message);
    ar_cm_message_encode(message, frame.mad);
    ar_cm_peer_send(peer, &frame);
    return true;
}
