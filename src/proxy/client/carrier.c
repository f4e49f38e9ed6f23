#include "proxy/client/carrier.h"

#include <errno.h>
#include <sched.h>

#include "base/sys.h"
#include "core/device/port.h"

#define YIELD_NS (200 * AR_US)
#define PROXY_TURN_NS (100 * AR_US)
#define ROOM_WAIT_NS (200 * AR_MS)

enum {
    RECEIVE_BATCH = 64,
    LONG_BACKLOG_BYTES = 64 * 1024,
};

struct rings_carrier {
    struct ar_carrier carrier;
    struct ar_proxy_session *session;

    _Alignas(AR_CACHE_LINE) pthread_mutex_t sending;
    struct ar_packet_ring outbound;
    bool is_stalled; /* a wait for room timed out: drop without waiting until a packet fits */

    _Alignas(AR_CACHE_LINE) struct ar_packet_ring inbound;
    _Atomic bool is_watched;
    bool holds_packets;
    uint32_t netif_changes;
    struct ar_task resume;
    struct ar_task refresh_port;
    struct ar_packet_ring_record records[RECEIVE_BATCH];
    struct ar_inbound packets[RECEIVE_BATCH];
};

static struct rings_carrier *to_rings(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct rings_carrier, carrier);
}

static bool put_when_room(struct rings_carrier *own, const struct ar_address *address,
                          const struct ar_frame *frame)
{
    if (own->is_stalled)
        return false;
    ar_packet_ring_publish(&own->outbound, own->session->bell);

    const int saved_errno = errno;
    const uint64_t start_ns = ar_now_ns();
    while (!own->is_stalled && !ar_packet_ring_put(&own->outbound, address, frame)) {
        const uint64_t waited_ns = ar_now_ns() - start_ns;

        if (waited_ns < YIELD_NS)
            sched_yield();
        else
            ar_sys_sleep(YIELD_NS);
        own->is_stalled = waited_ns > ROOM_WAIT_NS || own->session->is_lost;
    }
    errno = saved_errno;
    return !own->is_stalled;
}

static void rings_send(struct ar_carrier *carrier, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count)
{
    struct rings_carrier *own = to_rings(carrier);
    size_t sent = 0;

    pthread_mutex_lock(&own->sending);
    for (; sent < count; sent++) {
        if (!ar_packet_ring_put(&own->outbound, address, &frames[sent]) &&
            !put_when_room(own, address, &frames[sent]))
            break;
        own->is_stalled = false;
    }
    ar_packet_ring_publish(&own->outbound, own->session->bell);
    pthread_mutex_unlock(&own->sending);
    if (sent < count)
        ar_counter_add(own->session->device, AR_COUNT_UNSENT_PACKETS, count - sent);
}

static size_t take_batch(struct rings_carrier *own)
{
    size_t count = 0;

    for (; count < RECEIVE_BATCH; count++) {
        struct ar_packet_ring_record *record = &own->records[count];
        const uint8_t *data;

        if (ar_packet_ring_take(&own->inbound, record, &data) != AR_PACKET_RING_PACKET)
            break;
        own->packets[count] = (struct ar_inbound){&record->address, data, record->length};
    }
    return count;
}

/*
 * If the proxy shares this CPU and has a backlog of our packets, polling only delays it. Sleep
 * instead: after sched_yield() the scheduler would still give us half of the CPU.
 */
static void yield_cpu_to_proxy(const struct rings_carrier *own)
{
    const struct ar_packet_ring_state *state = own->outbound.state;
    const uint32_t backlog = ar_load_relaxed(&state->written) - ar_load_relaxed(&state->released);

    if (backlog >= LONG_BACKLOG_BYTES && ar_load_relaxed(&state->reader_cpu) == sched_getcpu())
        ar_sys_sleep(PROXY_TURN_NS);
}

/* The bell is re-armed only when the ring is empty, so a stream of packets costs one wake-up. */
static size_t rings_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct rings_carrier *own = to_rings(carrier);
    const bool is_watched = ar_load_relaxed(&own->is_watched);

    if (own->holds_packets)
        ar_packet_ring_release(&own->inbound);

    size_t count = take_batch(own);
    if (!count && is_watched) {
        ar_bell_silence(carrier->fd);
        ar_packet_ring_ask_for_bell(&own->inbound);
        count = take_batch(own);
    } else if (!count) {
        yield_cpu_to_proxy(own);
    }
    /* Only the next call releases these packets' space, and no bell may come to cause one. */
    if (count && is_watched && ar_load_relaxed(&own->inbound.state->wants_bell))
        ar_task_schedule(&own->resume, 0);

    const uint32_t netif_changes = ar_load_relaxed(&own->session->rings->netif_changes);
    if (ar_unlikely(netif_changes != own->netif_changes)) {
        own->netif_changes = netif_changes;
        ar_task_schedule(&own->refresh_port, 0);
    }
    own->holds_packets = count;
    *packets = own->packets;
    return count;
}

static void rings_set_watched(struct ar_carrier *carrier, bool watched)
{
    struct rings_carrier *own = to_rings(carrier);

    own->is_watched = watched;
    if (watched)
        ar_packet_ring_ask_for_bell(&own->inbound);
    else
        own->inbound.state->wants_bell = 0;
}

static int rings_subscribe(struct ar_carrier *carrier, const union ibv_gid *group, uint32_t ifindex,
                           bool member)
{
    const struct ar_proxy_request request = {
        .verb = member ? AR_PROXY_JOIN : AR_PROXY_LEAVE, .gid = *group, .ifindex = ifindex};
    struct ar_proxy_reply reply;

    return ar_proxy_call(to_rings(carrier)->session, request, &reply);
}

static void resume(struct ar_task *task)
{
    const struct rings_carrier *own = ar_container_of(task, struct rings_carrier, resume);
    struct ar_device *device = own->session->device;

    device->port.poller->drain(device);
    /* drain() does nothing while another thread receives, and that one may leave packets behind. */
    if (own->is_watched && own->inbound.state->wants_bell &&
        own->inbound.state->written != own->inbound.state->released)
        ar_task_schedule(task, 0);
}

static void refresh_port(struct ar_task *task)
{
    ar_port_refresh(ar_container_of(task, struct rings_carrier, refresh_port)->session->device);
}

int ar_proxy_carrier_open(struct ar_proxy_session *session, struct ar_carrier **carrier)
{
    struct rings_carrier *own = ar_process_allocate(sizeof(*own));

    if (!own)
        return ENOMEM;
    own->carrier = (struct ar_carrier){.fd = session->bell,
                                       .send = rings_send,
                                       .receive = rings_receive,
                                       .subscribe = rings_subscribe,
                                       .set_watched = rings_set_watched};
    own->session = session;
    own->resume.run = resume;
    own->refresh_port.run = refresh_port;
    ar_packet_rings_attach(session->rings, session->ring_bytes, &own->outbound, &own->inbound);
    *carrier = &own->carrier;
    return 0;
}
