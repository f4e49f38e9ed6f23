#include "probe/layers/packets.h"

#include "base/clock.h"
#include "core/device/fabric_port.h"
#include "core/device/port.h"
#include "link/roce/packet.h"
#include "probe/capture.h"
#include "probe/faults.h"

#define OVERTAKING_NS AR_MS

struct layer {
    struct ar_carrier carrier;
    struct ar_carrier *below;
    struct ar_device *device;

    /* The packet that waits for the next one to overtake it. */
    struct {
        pthread_mutex_t lock;
        struct ar_task release;
        _Atomic uint32_t length; /* 0 if there is none */
        struct ar_address address;
        uint8_t data[AR_MAX_PACKET_BYTES];
    } held;
};

static struct layer *to_layer(struct ar_carrier *carrier)
{
    return ar_container_of(carrier, struct layer, carrier);
}

static void emit(const struct layer *layer, const struct ar_address *address,
                 const struct ar_frame *frames, size_t count)
{
    for (size_t i = 0; i < count && ar_probe_state_of(layer->device)->captures; i++)
        ar_capture_frame(layer->device, address, &frames[i]);
    if (count)
        layer->below->send(layer->below, address, frames, count);
}

static struct ar_frame frame_of(const uint8_t *data, uint32_t length)
{
    return (struct ar_frame){data, data + AR_BTH_BYTES, AR_BTH_BYTES, length - AR_BTH_BYTES};
}

static void release_held(struct layer *layer)
{
    pthread_mutex_lock(&layer->held.lock);
    if (layer->held.length) {
        const struct ar_frame frame = frame_of(layer->held.data, layer->held.length);

        emit(layer, &layer->held.address, &frame, 1);
        layer->held.length = 0;
    }
    pthread_mutex_unlock(&layer->held.lock);
}

static void run_release(struct ar_task *task)
{
    release_held(ar_container_of(task, struct layer, held.release));
}

static bool hold(struct layer *layer, const struct ar_address *address,
                 const struct ar_frame *frame)
{
    pthread_mutex_lock(&layer->held.lock);
    const bool is_free = !layer->held.length;
    if (is_free && ar_frame_flatten(frame, layer->held.data)) {
        layer->held.address = *address;
        layer->held.length = ar_frame_length(frame);
        ar_task_schedule(&layer->held.release, ar_now_ns() + OVERTAKING_NS);
    }
    pthread_mutex_unlock(&layer->held.lock);
    return is_free;
}

static void send_packets(struct ar_carrier *carrier, const struct ar_address *address,
                         const struct ar_frame *frames, size_t count)
{
    struct layer *layer = to_layer(carrier);
    const bool has_faults = ar_load_relaxed(&ar_probe_state_of(layer->device)->faults->armed_kinds);
    const struct ar_occasion packet = {layer->device, 0, &address->dgid};
    const struct ar_frame *unsent = frames;

    if (ar_port_is_down(layer->device) ||
        (ar_device_fabric(layer->device) &&
         ar_fabric_port_obstacle(layer->device, &address->dgid, false)))
        return;
    for (const struct ar_frame *frame = frames; has_faults && frame < frames + count; frame++) {
        const bool overtakes = layer->held.length;

        if (ar_fault_strikes(packet, AR_FAULT_DROP, NULL) ||
            (ar_fault_strikes(packet, AR_FAULT_REORDER, NULL) && hold(layer, address, frame))) {
            emit(layer, address, unsent, (size_t)(frame - unsent));
            unsent = frame + 1;
        } else if (ar_fault_strikes(packet, AR_FAULT_DUPLICATE, NULL)) {
            emit(layer, address, unsent, (size_t)(frame + 1 - unsent));
            unsent = frame;
        } else if (overtakes) {
            emit(layer, address, unsent, (size_t)(frame + 1 - unsent));
            unsent = frame + 1;
            release_held(layer);
        }
    }
    emit(layer, address, unsent, (size_t)(frames + count - unsent));
}

/* Each host of a cluster writes to the one file. */
static bool was_captured_when_sent(struct ar_device *device, const union ibv_gid *source)
{
    return ar_port_is_this_host(device, source) ||
           (ar_device_fabric(device) && ar_device_fabric(device)->is_cluster);
}

static size_t receive_packets(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    const struct layer *layer = to_layer(carrier);
    const size_t count = layer->below->receive(layer->below, packets);

    if (ar_port_is_down(layer->device))
        return count;
    for (size_t i = 0; i < count && ar_probe_state_of(layer->device)->captures; i++) {
        const struct ar_inbound *packet = &(*packets)[i];
        const struct ar_frame frame = frame_of(packet->data, packet->length);

        if (!was_captured_when_sent(layer->device, &packet->address->sgid))
            ar_capture_frame(layer->device, packet->address, &frame);
    }
    return count;
}

static int subscribe(struct ar_carrier *carrier, const union ibv_gid *group, uint32_t ifindex,
                     bool member)
{
    return to_layer(carrier)->below->subscribe(to_layer(carrier)->below, group, ifindex, member);
}

static void await_ready(struct ar_carrier *carrier)
{
    to_layer(carrier)->below->await_ready(to_layer(carrier)->below);
}

static void set_watched(struct ar_carrier *carrier, bool watched)
{
    to_layer(carrier)->below->set_watched(to_layer(carrier)->below, watched);
}

static void suspect_loss(struct ar_carrier *carrier)
{
    to_layer(carrier)->below->suspect_loss(to_layer(carrier)->below);
}

static void expect_qp(struct ar_carrier *carrier, bool is_far, bool begins)
{
    to_layer(carrier)->below->expect_qp(to_layer(carrier)->below, is_far, begins);
}

static void expect_requests(struct ar_carrier *carrier, uint16_t port, bool begins)
{
    to_layer(carrier)->below->expect_requests(to_layer(carrier)->below, port, begins);
}

static bool needs_this_cpu(struct ar_carrier *carrier)
{
    struct ar_carrier *below = to_layer(carrier)->below;

    return below->needs_this_cpu(below);
}

static uint32_t room(struct ar_carrier *carrier)
{
    return to_layer(carrier)->below->room(to_layer(carrier)->below);
}

static uint32_t count_drops(struct ar_carrier *carrier)
{
    return to_layer(carrier)->below->count_drops(to_layer(carrier)->below);
}

static bool confirm(struct ar_carrier *carrier, uint32_t block, bool is_here, uint64_t sent_ns,
                    uint64_t now_ns, uint64_t *lost_ns)
{
    struct ar_carrier *below = to_layer(carrier)->below;

    return below->confirm(below, block, is_here, sent_ns, now_ns, lost_ns);
}

struct ar_carrier *ar_probe_wrap_carrier(struct ar_device *device, struct ar_carrier *below)
{
    struct layer *layer = ar_process_allocate(sizeof(*layer));

    if (!layer)
        return NULL;
    layer->carrier = (struct ar_carrier){
        .fd = below->fd,
        .buffer_bytes = below->buffer_bytes,
        .send = send_packets,
        .receive = receive_packets,
        .subscribe = subscribe,
        .await_ready = below->await_ready ? await_ready : NULL,
        .set_watched = below->set_watched ? set_watched : NULL,
        .suspect_loss = below->suspect_loss ? suspect_loss : NULL,
        .expect_qp = below->expect_qp ? expect_qp : NULL,
        .expect_requests = below->expect_requests ? expect_requests : NULL,
        .needs_this_cpu = below->needs_this_cpu ? needs_this_cpu : NULL,
        .room = below->room ? room : NULL,
        .count_drops = below->count_drops ? count_drops : NULL,
        .confirm = below->confirm ? confirm : NULL,
    };
    layer->below = below;
    layer->device = device;
    layer->held.release.run = run_release;
    return &layer->carrier;
}
