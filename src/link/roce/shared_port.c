#include "link/roce/shared_port.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "base/sys.h"
#include "core/counters.h"
#include "core/directory.h"
#include "core/progress.h"
#include "link/roce/handover.h"
#include "link/roce/packet.h"
#include "link/roce/roce.h"
#include "link/roce/steering.h"
#include "link/roce/udp.h"

#define PURPOSE "port"

struct shared_port {
    struct ar_carrier carrier;
    struct ar_carrier *udp;
    struct ar_watch watch; /* of the socket for handovers */
    _Atomic bool was_handed;
    struct ar_inbound kept[AR_UDP_MAX_RECEIVED];
    struct ar_handover handover;
};

static struct shared_port *to_port(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct shared_port, carrier);
}

static bool is_ours(const struct ar_inbound *packet)
{
    const uint32_t qpn = ar_bth_dest_qpn(packet->data);

    return ar_number_block(qpn) == ar_published.block || qpn == AR_MANAGEMENT_QPN ||
           qpn == AR_MULTICAST_QPN;
}

/* Returns how many of the packets it took. */
static size_t hand_over(const struct shared_port *port, const struct ar_inbound *packets,
                        size_t count)
{
    const struct ar_addressee owner = {.purpose = PURPOSE,
                                       .block = ar_number_block(ar_bth_dest_qpn(packets->data))};
    const int error = ar_handover_send(port->watch.fd, &owner, packets, &count);

    if (packets->data[0] != AR_ROLL_CALL_OPCODE)
        ar_counter_add(error ? AR_COUNT_MISDIRECTED_PACKETS : AR_COUNT_HANDED_OVER_PACKETS, count);
    return count;
}

/* Keeps this process's packets, and disposes of the rest. `block` is whose socket they came to. */
static size_t sort(struct shared_port *port, const struct ar_inbound *packets, size_t count,
                   uint32_t block)
{
    size_t kept = 0;

    for (size_t at = 0; at < count;) {
        if (!is_ours(&packets[at]))
            at += hand_over(port, packets + at, count - at);
        else if (packets[at].data[0] == AR_ROLL_CALL_OPCODE)
            ar_steering_hear(&packets[at++], block);
        else
            port->kept[kept++] = packets[at++];
    }
    return kept;
}

static size_t port_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct shared_port *port = to_port(carrier);
    const struct ar_inbound *arrived;

    *packets = port->kept;
    /* These first: they are older than any that come straight once the steering is mended. */
    while (ar_unlikely(ar_load_relaxed(&port->was_handed))) {
        struct ar_handover *handover = &port->handover;

        port->was_handed = ar_handover_receive(port->watch.fd, handover);
        const size_t kept = port->was_handed ? sort(port, handover->packets, handover->label.count,
                                                    handover->label.block)
                                             : 0;
        if (kept) {
            ar_steering_doubt();
            return kept;
        }
    }

    const size_t count = port->udp->receive(port->udp, &arrived);
    return sort(port, arrived, count, ar_published.block);
}

static void handed(struct ar_watch *watch, uint32_t events)
{
    (void)events;
    ar_container_of(watch, struct shared_port, watch)->was_handed = true;
    ar_roce_receive();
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
    (void)carrier;
    ar_steering_doubt();
}

static void port_close(struct ar_carrier *carrier)
{
    struct shared_port *port = to_port(carrier);

    ar_steering_forget();
    ar_sys_close(port->watch.fd);
    if (port->udp)
        port->udp->close(port->udp);
    free(port);
}

static void count_drop(enum ar_udp_drop reason, uint64_t count)
{
    static const enum ar_counter counters[] = {
        [AR_UDP_MALFORMED] = AR_COUNT_MALFORMED_PACKETS,
        [AR_UDP_BAD_ICRC] = AR_COUNT_ICRC_ERRORS,
        [AR_UDP_UNSENT] = AR_COUNT_UNSENT_PACKETS,
    };

    ar_counter_add(counters[reason], count);
}

static int open_sockets(struct shared_port *port)
{
    static const struct ar_udp_config config = {.shared = true, .dropped = count_drop};

    port->watch = (struct ar_watch){ar_handover_open(PURPOSE), handed};
    int error = port->watch.fd < 0 ? errno : 0;
    if (error)
        return ar_refuse(error, "cannot open the socket that shares UDP port %d: %s", AR_ROCE_PORT,
                         strerror(error));
    error = ar_udp_open(&config, &port->udp);
    return error ?: ar_progress_watch(&port->watch, EPOLLIN);
}

int ar_shared_port_open(struct ar_carrier **carrier)
{
    struct shared_port *port = calloc(1, sizeof(*port));

    if (!port)
        return ar_refuse(ENOMEM, "no memory for the buffers of the UDP port");

    const int error = open_sockets(port);
    if (error) {
        port_close(&port->carrier);
        return error;
    }
    port->carrier = (struct ar_carrier){
        .fd = port->udp->fd,
        .send = port_send,
        .receive = port_receive,
        .subscribe = port_subscribe,
        .close = port_close,
        .suspect_loss = port_suspect_loss,
    };
    ar_steering_start(port->udp);
    *carrier = &port->carrier;
    return 0;
}
