#include "proxy/client/outbound.h"

#include "base/sys.h"
#include "link/roce/management.h"

#define EXIT_WAIT_MS 1000

void ar_proxy_outbound_init(struct ar_proxy_outbound *outbound, const struct ar_packet_ring *ring,
                            int bell)
{
    *outbound =
        (struct ar_proxy_outbound){.lock = PTHREAD_MUTEX_INITIALIZER, .ring = *ring, .bell = bell};
    ar_backlog_init(&outbound->backlog);
}

static bool must_arrive(enum ar_proxy_record_kind kind, const struct ar_frame *frame)
{
    return kind == AR_PROXY_CONNECT || kind == AR_PROXY_DISCONNECT ||
           (kind == AR_PROXY_PACKET && ar_bth_dest_qpn(frame->head) == AR_MANAGEMENT_QPN);
}

static bool put(struct ar_proxy_outbound *outbound, enum ar_proxy_record_kind kind,
                const struct ar_address *address, const struct ar_frame *frame)
{
    struct ar_backlog *backlog = &outbound->backlog;

    if (ar_likely(!backlog->count && ar_packet_ring_put(&outbound->ring, kind, address, frame)))
        return true;
    return !outbound->is_closed &&
           (backlog->bytes < AR_PROXY_BACKLOG_BYTES || must_arrive(kind, frame)) &&
           ar_backlog_add(backlog, kind, address, frame);
}

static void flush(struct ar_proxy_outbound *outbound)
{
    ar_backlog_flush(&outbound->backlog, &outbound->ring, &outbound->has_backlog);
}

static void publish_and_unlock(struct ar_proxy_outbound *outbound)
{
    flush(outbound);

    const bool wants_bell = ar_packet_ring_publish(&outbound->ring);
    pthread_mutex_unlock(&outbound->lock);
    if (wants_bell)
        ar_bell_ring(outbound->bell);
}

static size_t send_records(struct ar_proxy_outbound *outbound, enum ar_proxy_record_kind kind,
                           const struct ar_address *address, const struct ar_frame *frames,
                           size_t count)
{
    size_t sent = 0;

    pthread_mutex_lock(&outbound->lock);
    flush(outbound);
    while (sent < count && put(outbound, kind, address, &frames[sent]))
        sent++;
    if (sent < count)
        outbound->losses++;
    publish_and_unlock(outbound);
    return count - sent;
}

size_t ar_proxy_send(struct ar_proxy_outbound *outbound, const struct ar_address *address,
                     const struct ar_frame *frames, size_t count)
{
    return send_records(outbound, AR_PROXY_PACKET, address, frames, count);
}

bool ar_proxy_notify(struct ar_proxy_outbound *outbound, enum ar_proxy_record_kind kind,
                     const struct ar_address *address, const struct ar_proxy_notice *notice)
{
    const struct ar_frame frame = ar_notice_frame(notice);

    return !send_records(outbound, kind, address, &frame, 1);
}

void ar_proxy_outbound_flush(struct ar_proxy_outbound *outbound)
{
    pthread_mutex_lock(&outbound->lock);
    publish_and_unlock(outbound);
}

void ar_proxy_outbound_close(struct ar_proxy_outbound *outbound)
{
    pthread_mutex_lock(&outbound->lock);
    outbound->is_closed = true;
    outbound->has_backlog = false;
    ar_backlog_clear(&outbound->backlog);
    pthread_mutex_unlock(&outbound->lock);
}

/* exit() may have been called by a signal handler that interrupted the lock's holder. */
void ar_proxy_outbound_finish(struct ar_proxy_outbound *outbound)
{
    for (int ms = 0; ms < EXIT_WAIT_MS && outbound->has_backlog; ms++) {
        ar_sys_sleep(AR_MS);
        if (pthread_mutex_trylock(&outbound->lock) == 0)
            publish_and_unlock(outbound);
    }
}
