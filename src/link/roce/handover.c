#include "link/roce/handover.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "base/versions.h"
#include "link/roce/packet.h"
#include "link/roce/scratch.h"

_Static_assert(sizeof(struct ar_handover) <= AR_SCRATCH_BYTES, "a handover fits a scratch buffer");
_Static_assert(offsetof(struct ar_handover, packets) <= AR_BUS_MESSAGE_BYTES, "... and a message");

static bool go_together(const struct ar_inbound *a, const struct ar_inbound *b)
{
    return ar_same_route(a->address, b->address) &&
           ar_number_block(ar_bth_dest_qpn(a->data)) == ar_number_block(ar_bth_dest_qpn(b->data));
}

static bool unpack(struct ar_handover *handover, size_t bytes)
{
    const struct ar_handover_label *label = &handover->label;
    size_t at = 0;

    if (label->count > AR_HANDOVER_PACKETS || label->block >= AR_BLOCK_COUNT)
        return false;
    for (uint32_t i = 0; i < label->count; i++) {
        const uint32_t length = label->lengths[i];

        if (length < AR_BTH_BYTES || length > AR_MAX_PACKET_BYTES || length % 4 ||
            length > bytes - at)
            return false;
        handover->packets[i] = (struct ar_inbound){&label->address, handover->bytes + at, length};
        at += length;
    }
    return true;
}

static struct ar_handover_endpoint *endpoint_of(const struct ar_bus_connection *connection)
{
    return ar_container_of(connection->service, struct ar_handover_endpoint, service);
}

static int send_locked(struct ar_handover_endpoint *endpoint, uint32_t block,
                       struct ar_handover *handover, size_t size)
{
    const int room = 4 << 20; /* what a stopped process was sent counts against the sender */
    struct ar_bus_connection **connection = &endpoint->connections[block];

    endpoint->is_used[block] = true;
    if (!*connection) {
        if (!(*connection =
                  ar_bus_connect(endpoint->device->bus, &endpoint->service, block, endpoint)))
            return errno == EMFILE ? ar_refuse(EMFILE, "packets for another process are lost: %m")
                                   : errno;
        setsockopt((*connection)->watch.fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
    }
    return ar_bus_send(*connection, &handover->label.header, size, NULL);
}

int ar_handover_send(struct ar_handover_endpoint *endpoint, uint32_t block, const void *note,
                     size_t note_bytes, const struct ar_inbound *packets, size_t *count)
{
    struct ar_handover *handover = ar_scratch_take();
    size_t bytes = 0;

    if (!handover)
        return ENOMEM;
    struct ar_handover_label *label = memset(&handover->label, 0, sizeof(*label));
    label->block = endpoint->device->block;
    for (uint32_t i = 0; i < AR_DEVICE_BLOCKS; i++)
        label->blocks.at[i] = endpoint->device->directory->blocks.at[i];
    if (note)
        memcpy(label->note, note, note_bytes);
    if (*count)
        label->address = *packets->address;
    for (const struct ar_inbound *packet = packets;
         label->count < ar_min(*count, AR_HANDOVER_PACKETS) &&
         bytes + packet->length <= AR_HANDOVER_BYTES && go_together(packet, packets);
         packet++) {
        label->lengths[label->count++] = (uint16_t)packet->length;
        memcpy(handover->bytes + bytes, packet->data, packet->length);
        bytes += packet->length;
    }
    *count = label->count;
    pthread_mutex_lock(&endpoint->lock);
    const int error = send_locked(endpoint, block, handover, sizeof(*label) + bytes);
    pthread_mutex_unlock(&endpoint->lock);
    ar_scratch_return(handover);
    return error;
}

static bool receive(struct ar_bus_connection *connection, void *message, size_t size,
                    const int fds[AR_MAX_ATTACHED])
{
    struct ar_handover_endpoint *endpoint = endpoint_of(connection);

    (void)fds;
    /* Nothing but a refusal comes back on a connection of ours. */
    if (connection->owner) {
        if (endpoint->refused)
            endpoint->refused(endpoint, connection->block);
        return false;
    }
    if (size < sizeof(struct ar_handover_label) || size > offsetof(struct ar_handover, packets))
        return false;

    struct ar_handover *handover = ar_scratch_take();
    if (handover && unpack(memcpy(handover, message, size), size - sizeof(handover->label)))
        endpoint->take(endpoint, handover);
    else
        ar_scratch_return(handover);
    return true;
}

static void hung_up(struct ar_bus_connection *connection)
{
    struct ar_handover_endpoint *endpoint = endpoint_of(connection);

    pthread_mutex_lock(&endpoint->lock);
    if (endpoint->connections[connection->block] == connection)
        endpoint->connections[connection->block] = NULL;
    pthread_mutex_unlock(&endpoint->lock);
    ar_bus_release(connection);
}

/* One with unread messages is not idle: packets on a new connection would overtake them. */
static bool is_idle(const struct ar_handover_endpoint *endpoint, uint32_t block)
{
    int unread = 0;

    if (endpoint->is_used[block])
        return false;
    ioctl(endpoint->connections[block]->watch.fd, SIOCOUTQ, &unread);
    return !unread;
}

bool ar_handover_close_idle(struct ar_handover_endpoint *endpoint)
{
    bool any_left = false;

    for (uint32_t block = 0; block < AR_BLOCK_COUNT; block++) {
        pthread_mutex_lock(&endpoint->lock);
        struct ar_bus_connection *connection = endpoint->connections[block];
        const bool closes = connection && is_idle(endpoint, block);
        endpoint->is_used[block] = false;
        if (closes)
            endpoint->connections[block] = NULL;
        pthread_mutex_unlock(&endpoint->lock);
        if (closes)
            ar_bus_hang_up(connection);
        any_left |= connection && !closes;
    }
    return any_left;
}

void ar_handover_open(struct ar_handover_endpoint *endpoint, enum ar_bus_service_id id)
{
    endpoint->service = (struct ar_bus_service){
        .id = id,
        .version = ar_versions.handover,
        .complaint = {"packets will be lost: ", ", which shares UDP port 4791,"},
        .receive = receive,
        .hung_up = hung_up,
    };
    ar_bus_add_service(endpoint->device->bus, &endpoint->service);
}
