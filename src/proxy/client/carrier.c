#include "proxy/client/carrier.h"

#include <errno.h>
#include <sched.h>

#include "base/sys.h"
#include "core/device/port.h"
#include "link/roce/management.h"
#include "proxy/client/echoes.h"
#include "proxy/client/verbs.h"

#define PROXY_TURN_NS (100 * AR_US)

enum {
    RECEIVE_BATCH = 64,
    LONG_BACKLOG_BYTES = 64 * 1024,
    LIGHT_SLEEPS = 256,
};

struct rings_carrier {
    struct ar_carrier carrier;
    struct ar_proxy_session *session;

    _Alignas(AR_CACHE_LINE) struct ar_packet_ring inbound;
    _Atomic bool is_watched;
    bool holds_packets;
    uint32_t notices; /* in this call of `receive`: another client must not keep us there */
    uint32_t netif_changes;
    uint32_t light_sleeps; /* that are left: see yield_cpu_to_proxy() */
    struct ar_task resume;
    struct ar_task refresh_port;
    struct ar_packet_ring_record records[RECEIVE_BATCH];
    struct ar_inbound packets[RECEIVE_BATCH];
    struct ar_proxy_echoes echoes;
};

static struct rings_carrier *to_rings(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct rings_carrier, carrier);
}

static void rings_send(struct ar_carrier *carrier, const struct ar_address *address,
                       const struct ar_frame *frames, size_t count)
{
    struct ar_proxy_session *session = to_rings(carrier)->session;
    const size_t unsent = ar_proxy_send(&session->outbound, address, frames, count);

    if (ar_unlikely(unsent))
        ar_counter_add(session->device, AR_COUNT_UNSENT_PACKETS, unsent);
}

static uint32_t unsent_bytes(const struct ar_proxy_session *session)
{
    const struct ar_packet_ring_state *state = &session->rings->outbound;
    const uint32_t released = ar_load_acquire(&state->released);

    return ar_load_relaxed(&state->written) - released;
}

static uint32_t rings_room(struct ar_carrier *carrier)
{
    struct ar_proxy_session *session = to_rings(carrier)->session;
    const uint32_t room =
        ar_load_relaxed(&session->outbound.has_backlog)
            ? 0
            : session->ring_bytes - ar_min(unsent_bytes(session), session->ring_bytes);

    /* The reply to an echo overtakes a response that waits for room, and must not vouch for it. */
    if (room < session->ring_bytes / 4)
        session->outbound.losses++;
    return room;
}

static uint32_t rings_count_drops(struct ar_carrier *carrier)
{
    return ar_load_relaxed(&to_rings(carrier)->session->rings->wire_losses);
}

static bool rings_confirm(struct ar_carrier *carrier, uint32_t block, bool is_here,
                          uint64_t sent_ns, uint64_t now_ns, uint64_t *lost_ns)
{
    const uint32_t index = is_here ? block / AR_DEVICE_BLOCKS : AR_PROXY_WIRE_INDEX;

    return ar_proxy_echoes_confirm(&to_rings(carrier)->echoes, index, sent_ns, now_ns, lost_ns);
}

static void release(struct rings_carrier *own)
{
    if (ar_packet_ring_release(&own->inbound))
        ar_bell_ring(own->session->bell);
}

/* A notice speaks of all before it, so it waits for the next call, when that has been handled. */
static size_t take_batch(struct rings_carrier *own)
{
    size_t count = 0;

    while (count < RECEIVE_BATCH && own->notices < RECEIVE_BATCH) {
        struct ar_packet_ring_record *record = &own->records[count];
        const uint32_t position = own->inbound.position;
        const uint8_t *data;

        if (ar_packet_ring_take(&own->inbound, record, &data) != AR_PACKET_RING_PACKET)
            break;
        if (ar_likely(record->kind == AR_PROXY_PACKET)) {
            if (ar_bth_dest_qpn(data) == AR_MANAGEMENT_QPN)
                own->session->rings->taken_mads++;
            own->packets[count++] = (struct ar_inbound){&record->address, data, record->length};
        } else if (count) {
            own->inbound.position = position;
            break;
        } else {
            ar_proxy_echoes_take(&own->echoes, record->kind, (const struct ar_proxy_notice *)data,
                                 ar_now_ns());
            own->notices++;
            release(own);
        }
    }
    return count;
}

static void rearm_bell(struct rings_carrier *own)
{
    ar_bell_silence(own->carrier.fd);
    ar_packet_ring_ask_for_bell(&own->inbound);
}

static bool rings_needs_this_cpu(struct ar_carrier *carrier)
{
    return ar_load_relaxed(&to_rings(carrier)->session->rings->outbound.reader_cpu) ==
           sched_getcpu();
}

/*
 * If the proxy shares this CPU and has a backlog of our packets, polling only delays it. Sleep
 * instead: after sched_yield() the scheduler would still give us half of the CPU. Once the proxy
 * has run dry meanwhile, let its answers end the next sleeps. That would only interrupt a slower
 * one.
 */
static size_t yield_cpu_to_proxy(struct rings_carrier *own)
{
    if (unsent_bytes(own->session) < LONG_BACKLOG_BYTES || !rings_needs_this_cpu(&own->carrier))
        return 0;
    if (!own->light_sleeps) {
        ar_sys_sleep(PROXY_TURN_NS);
        own->light_sleeps = unsent_bytes(own->session) ? 0 : LIGHT_SLEEPS;
        return 0;
    }
    own->light_sleeps--;
    rearm_bell(own);
    if (!ar_packet_ring_has_more(&own->inbound))
        ar_sys_poll(own->carrier.fd, POLLIN, PROXY_TURN_NS);
    return take_batch(own);
}

/* The bell is re-armed only when the ring is empty, so a stream of packets costs one wake-up. */
static size_t rings_receive(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    struct rings_carrier *own = to_rings(carrier);
    const bool is_watched = ar_load_relaxed(&own->is_watched);

    if (own->holds_packets)
        release(own);
    own->notices = 0;

    size_t count = take_batch(own);
    if (!count && is_watched) {
        rearm_bell(own);
        count = take_batch(own);
    } else if (!count) {
        count = yield_cpu_to_proxy(own);
    }
    /* After the bell is silenced, since it may have rung to say that there is room. */
    if (ar_unlikely(own->session->outbound.has_backlog))
        ar_proxy_outbound_flush(&own->session->outbound);
    /* Only the next call releases these packets' space, and no bell may come to cause one. */
    if ((count || own->notices == RECEIVE_BATCH) && is_watched &&
        ar_load_relaxed(&own->inbound.state->wants_bell))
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
    return ar_proxy_note_group(to_rings(carrier)->session, group, ifindex, member);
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
                                       .buffer_bytes = session->ring_bytes,
                                       .send = rings_send,
                                       .receive = rings_receive,
                                       .subscribe = rings_subscribe,
                                       .set_watched = rings_set_watched,
                                       .needs_this_cpu = rings_needs_this_cpu,
                                       .room = rings_room,
                                       .count_drops = rings_count_drops,
                                       .confirm = rings_confirm};
    own->session = session;
    own->resume.run = resume;
    own->refresh_port.run = refresh_port;
    own->inbound = session->inbound;
    own->echoes.outbound = &session->outbound;
    *carrier = &own->carrier;
    return 0;
}
