#include "probe/packets.h"

#include "base/clock.h"
#include "link/roce/receiver.h"
#include "probe/capture.h"
#include "probe/faults.h"
#include "probe/probe.h"

#define OVERTAKING_NS AR_MS

static void run_release(struct ar_task *task);

static struct ar_carrier real;

/* The packet that waits for the next one to overtake it. */
static struct {
    pthread_mutex_t lock;
    struct ar_task release;
    _Atomic uint32_t length; /* 0 if there is none */
    struct ar_address address;
    uint8_t data[AR_MAX_PACKET_BYTES];
} held = {.lock = PTHREAD_MUTEX_INITIALIZER, .release.run = run_release};

static void emit(const struct ar_address *address, const struct ar_frame *frames, size_t count)
{
    for (size_t i = 0; i < count && ar_capture_is_on(); i++)
        ar_capture_frame(address, &frames[i]);
    if (count)
        real.send(ar_roce_carrier, address, frames, count);
}

static struct ar_frame frame_of(const uint8_t *data, uint32_t length)
{
    return (struct ar_frame){data, data + AR_BTH_BYTES, AR_BTH_BYTES, length - AR_BTH_BYTES};
}

static void release_held(void)
{
    pthread_mutex_lock(&held.lock);
    if (held.length) {
        const struct ar_frame frame = frame_of(held.data, held.length);

        emit(&held.address, &frame, 1);
        held.length = 0;
    }
    pthread_mutex_unlock(&held.lock);
}

static void run_release(struct ar_task *task)
{
    (void)task;
    release_held();
}

static bool hold(const struct ar_address *address, const struct ar_frame *frame)
{
    pthread_mutex_lock(&held.lock);
    const bool is_free = !held.length;
    if (is_free && ar_frame_flatten(frame, held.data)) {
        held.address = *address;
        held.length = ar_frame_length(frame);
        ar_task_schedule(&held.release, ar_now_ns() + OVERTAKING_NS);
    }
    pthread_mutex_unlock(&held.lock);
    return is_free;
}

static void send_packets(struct ar_carrier *carrier, const struct ar_address *address,
                         const struct ar_frame *frames, size_t count)
{
    const struct ar_frame *unsent = frames;
    struct ar_fault_spec spec;

    (void)carrier;
    if (ar_port_unplugged)
        return;
    for (const struct ar_frame *frame = frames; frame < frames + count; frame++) {
        const bool overtakes = held.length;

        if (ar_fault_strikes(AR_FAULT_DROP, 0, &spec) ||
            (ar_fault_strikes(AR_FAULT_REORDER, 0, &spec) && hold(address, frame))) {
            emit(address, unsent, (size_t)(frame - unsent));
            unsent = frame + 1;
        } else if (ar_fault_strikes(AR_FAULT_DUPLICATE, 0, &spec)) {
            emit(address, unsent, (size_t)(frame + 1 - unsent));
            unsent = frame;
        } else if (overtakes) {
            emit(address, unsent, (size_t)(frame + 1 - unsent));
            unsent = frame + 1;
            release_held();
        }
    }
    emit(address, unsent, (size_t)(frames + count - unsent));
}

static size_t receive_packets(struct ar_carrier *carrier, const struct ar_inbound **packets)
{
    const size_t count = real.receive(carrier, packets);

    if (ar_port_unplugged)
        return 0;
    /* What this host sent is recorded by its sender. */
    for (size_t i = 0; i < count && ar_capture_is_on(); i++) {
        const struct ar_inbound *packet = &(*packets)[i];
        const struct ar_frame frame = frame_of(packet->data, packet->length);

        if (!ar_port_is_this_host(&packet->address->sgid))
            ar_capture_frame(packet->address, &frame);
    }
    return count;
}

void ar_packets_intercept(void)
{
    struct ar_carrier *carrier = ar_roce_carrier;

    if (!carrier || carrier->send == send_packets)
        return;
    real = *carrier;
    ar_probe_swap(carrier->send, send_packets);
    ar_probe_swap(carrier->receive, receive_packets);
}

void ar_packets_forget(void)
{
    pthread_mutex_init(&held.lock, NULL);
    held.length = 0;
}
