#include "link/roce/shared_port.h"

#include "base/clock.h"
#include "base/log.h"
#include "link/roce/handover.h"
#include "link/roce/packet.h"
#include "link/roce/scratch.h"
#include "link/roce/steering.h"
#include "link/roce/udp.h"

#define MAX_WAITING_HANDOVERS 256
#define MOST_STRAY_BATCHES 64

struct shared_port {
    struct ar_carrier carrier;
    struct ar_carrier *udp;
    struct ar_steering steering;
    struct ar_handover_endpoint strays; /* packets for another process */
    struct ar_task drain;
    pthread_mutex_t lock; /* of the list */
    struct ar_list waiting;
    _Atomic uint32_t waiting_count;
    struct ar_handover *current; /* whose packets the last `receive` returned */
    struct ar_inbound own[AR_UDP_MAX_RECEIVED];
};

static struct shared_port *to_port(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct shared_port, carrier);
}

/* Returns how many of the packets it took. */
static size_t hand_over(struct shared_port *port, const struct ar_inbound *packets, size_t count)
{
    const uint32_t owner = ar_number_block(ar_bth_dest_qpn(packets->data));
    const int error = ar_handover_send(&port->strays, owner, NULL, 0, packets, &count);

    ar_counter_add(port->strays.device,
                   error ? AR_COUNT_MISDIRECTED_PACKETS : AR_COUNT_HANDED_OVER_PACKETS, count);
    return count;
}

static bool is_ours(const struct shared_port *port, const struct ar_inbound *packet)
{
    const uint32_t qpn = ar_bth_dest_qpn(packet->data);

    return ar_device_has_block(port->strays.device, ar_number_block(qpn)) ||
           qpn == AR_MANAGEMENT_QPN || qpn == AR_MULTICAST_QPN;
}

/* Keeps this process's packets, and disposes of the rest. */
static size_t sort(struct shared_port *port, const struct ar_inbound *packets, size_t count)
{
    size_t own = 0;

    for (size_t at = 0; at < count;) {
        if (ar_unlikely(ar_is_steering_packet(&packets[at])))
            ar_steering_take_packet(&port->steering, &packets[at++]);
        else if (!is_ours(port, &packets[at]))
            at += hand_over(port, packets + at, count - at);
        else
            port->own[own++] = packets[at++];
    }
    return own;
}

static struct ar_handover *next_handover(struct shared_port *port)
{
    ar_scratch_return(port->current);
    port->current = NULL;
    if (!port->waiting_count)
        return NULL;
    pthread_mutex_lock(&port->lock);
    port->current = ar_list_first(&port->waiting, struct ar_handover, node);
    ar_list_remove(&port->current->node);
    port->waiting_count--;
    pthread_mutex_unlock(&port->lock);
    return port->current;
}

static size_t port_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct shared_port *port = to_port(carrier);
    const struct ar_inbound *arrived;

    *packets = port->own;
    /* Handed-over packets first: they are older than any that arrive directly. */
    for (const struct ar_handover *handover;
         ar_unlikely(port->current || ar_load_relaxed(&port->waiting_count)) &&
         (handover = next_handover(port));) {
        const size_t own = sort(port, handover->packets, handover->label.count);

        if (own && !port->steering.is_left_out)
            ar_steering_recheck(&port->steering);
        if (own)
            return own;
    }
    /* Ours may stand behind strays, and 0 would say that none is left. */
    for (uint32_t round = 0; round < MOST_STRAY_BATCHES; round++) {
        const size_t count = port->udp->receive(port->udp, &arrived);
        const size_t own = sort(port, arrived, count);

        if (own || !count)
            return own;
    }
    return 0;
}

static void take_strays(struct ar_handover_endpoint *endpoint, struct ar_handover *handover)
{
    struct shared_port *port = ar_container_of(endpoint, struct shared_port, strays);

    if (!endpoint->device->port.poller || port->waiting_count == MAX_WAITING_HANDOVERS) {
        ar_scratch_return(handover);
        return;
    }
    pthread_mutex_lock(&port->lock);
    ar_list_append(&port->waiting, &handover->node);
    port->waiting_count++;
    pthread_mutex_unlock(&port->lock);
    ar_task_schedule(&port->drain, 0);
}

/* Repeats until the list is empty, since a thread that is receiving now may be about to stop. */
static void drain(struct ar_task *task)
{
    struct shared_port *port = ar_container_of(task, struct shared_port, drain);

    port->strays.device->port.poller->drain(port->strays.device);
    if (port->waiting_count)
        ar_task_schedule(task, 0);
}

static void port_send(struct ar_carrier *carrier, const struct ar_address *address,
                      const struct ar_frame *frames, size_t count)
{
    struct ar_carrier *udp = to_port(carrier)->udp;

    udp->send(udp, address, frames, count);
}

static int port_subscribe(struct ar_carrier *carrier, const union ibv_gid *group, uint32_t ifindex,
                          bool member)
{
    struct ar_carrier *udp = to_port(carrier)->udp;

    return udp->subscribe(udp, group, ifindex, member);
}

static void port_suspect_loss(struct ar_carrier *carrier)
{
    ar_steering_recheck(&to_port(carrier)->steering);
}

static void port_expect_qp(struct ar_carrier *carrier, bool is_far, bool begins)
{
    ar_steering_expect_qp(&to_port(carrier)->steering, is_far, begins);
}

static void port_expect_requests(struct ar_carrier *carrier, uint16_t listening_port, bool begins)
{
    ar_steering_expect_requests(&to_port(carrier)->steering, listening_port, begins);
}

static uint32_t port_room(struct ar_carrier *carrier)
{
    struct ar_carrier *udp = to_port(carrier)->udp;

    return udp->room(udp);
}

static uint32_t port_count_drops(struct ar_carrier *carrier)
{
    const struct shared_port *port = to_port(carrier);

    /* Between a move and our noticing it, packets may have gone to a stopped process. */
    return port->udp->count_drops(port->udp) + port->steering.moves;
}

/* The progress thread serves every QP, so it waits for none. */
static bool may_wait(void)
{
    return !pthread_equal(pthread_self(), ar_process.progress.thread);
}

static void port_await_ready(struct ar_carrier *carrier)
{
    ar_steering_start(&to_port(carrier)->steering);
}

static void count_drop(void *device, enum ar_udp_drop reason, uint64_t count)
{
    static const enum ar_counter counters[] = {
        [AR_UDP_MALFORMED] = AR_COUNT_MALFORMED_PACKETS,
        [AR_UDP_BAD_ICRC] = AR_COUNT_ICRC_ERRORS,
        [AR_UDP_UNSENT] = AR_COUNT_UNSENT_PACKETS,
    };

    ar_counter_add(device, counters[reason], count);
}

int ar_shared_port_open(struct ar_device *device, struct ar_carrier **carrier)
{
    const struct ar_udp_config config = {
        .shared = true, .dropped = count_drop, .may_wait = may_wait, .owner = device};
    struct ar_carrier *udp;
    const int error = ar_udp_open(&config, &udp);

    if (error)
        return error;
    struct shared_port *port = ar_process_allocate(sizeof(*port));
    if (!port) {
        udp->close(udp);
        return ar_refuse(ENOMEM, "no memory for the buffers of the UDP port");
    }
    port->carrier = (struct ar_carrier){
        .fd = udp->fd,
        .buffer_bytes = udp->buffer_bytes,
        .send = port_send,
        .receive = port_receive,
        .subscribe = port_subscribe,
        .await_ready = port_await_ready,
        .suspect_loss = port_suspect_loss,
        .expect_qp = port_expect_qp,
        .expect_requests = port_expect_requests,
        .room = port_room,
        .count_drops = port_count_drops,
    };
    port->udp = udp;
    port->drain.run = drain;
    port->strays.device = device;
    port->strays.take = take_strays;
    ar_list_init(&port->waiting);
    ar_steering_init(&port->steering, &port->strays, udp);
    ar_handover_open(&port->strays, AR_BUS_PACKETS);
    *carrier = &port->carrier;
    return 0;
}
