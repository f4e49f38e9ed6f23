#include "proxy/backlog.h"

#include <errno.h>
#include <stdlib.h>

struct kept_record {
    struct ar_list node;
    struct ar_packet_ring_record record;
    uint8_t packet[];
};

bool ar_backlog_add(struct ar_backlog *backlog, enum ar_proxy_record_kind kind,
                    const struct ar_address *address, const struct ar_frame *frame)
{
    const int saved_errno = errno;
    const uint32_t length = ar_frame_length(frame);
    struct kept_record *kept = malloc(sizeof(*kept) + length);

    errno = saved_errno;
    if (!kept || !ar_frame_flatten(frame, kept->packet)) {
        free(kept);
        return false;
    }
    kept->record = (struct ar_packet_ring_record){*address, length, kind};
    ar_list_append(&backlog->records, &kept->node);
    backlog->count++;
    backlog->bytes += sizeof(*kept) + length;
    return true;
}

static void free_record(struct ar_backlog *backlog, struct kept_record *kept)
{
    backlog->count--;
    backlog->bytes -= sizeof(*kept) + kept->record.length;
    ar_list_remove(&kept->node);
    free(kept);
}

static bool put(struct ar_packet_ring *ring, const struct kept_record *kept)
{
    const struct ar_frame frame = {.head = kept->packet, .head_length = kept->record.length};

    return ar_packet_ring_put(ring, kept->record.kind, &kept->record.address, &frame);
}

void ar_backlog_move(struct ar_backlog *backlog, struct ar_packet_ring *ring)
{
    ar_list_for_each(struct kept_record, kept, &backlog->records, node) {
        if (!put(ring, kept)) {
            ar_packet_ring_ask_for_room(ring);
            if (!put(ring, kept))
                return;
        }
        free_record(backlog, kept);
    }
}

void ar_backlog_clear(struct ar_backlog *backlog)
{
    ar_list_for_each(struct kept_record, kept, &backlog->records, node)
        free_record(backlog, kept);
}
