#include "probe/chaos/relaxed.h"

#include <stdlib.h>

#include "base/maps.h"
#include "base/sys.h"
#include "probe/chaos/dice.h"
#include "probe/probed_qp.h"

enum {
    MOST_BYTES = 1 << 20,
};

/* Long enough for a thread that spins on one part to read the rest. */
#define PAUSE_NS (100 * AR_US)

struct unlanded {
    struct ar_list node;
    char *to;
    uint32_t length;
    char data[];
};

static void land_part(struct ar_qp *qp, const struct unlanded *write, uint32_t start, uint32_t end)
{
    if (start != end && !ar_copy_in(write->to + start, write->data + start, end - start))
        ar_explain("QP %#x: the target of a write " AR_UNREACHABLE, qp->number);
}

/* The end of the newest lands first, as a flag would; then, after a pause, the rest backwards. */
void ar_chaos_land_writes(struct ar_qp *qp)
{
    if (!qp->has_unlanded)
        return;

    struct ar_chaos_qp *chaos = &ar_probed_qp_of(qp)->chaos;
    struct ar_list *writes = &chaos->writes_unlanded;
    struct unlanded *newest = ar_container_of(writes->prev, struct unlanded, node);
    const uintptr_t start = (uintptr_t)newest->to;
    const uint32_t split =
        (uint32_t)(ar_max(ar_align_down(start + newest->length - 1, AR_WORD), start) - start);

    land_part(qp, newest, split, newest->length);
    newest->length = split;
    if (split || writes->next != writes->prev)
        ar_sys_sleep(PAUSE_NS);
    for (struct ar_list *node = writes->prev, *before; node != writes; node = before) {
        struct unlanded *write = ar_container_of(node, struct unlanded, node);

        before = node->prev;
        land_part(qp, write, 0, write->length);
        free(write);
    }
    ar_list_init(writes);
    chaos->unlanded_bytes = 0;
    qp->has_unlanded = false;
}

bool ar_chaos_defer_write(struct ar_qp *qp, char *to, const void *data, uint32_t length)
{
    struct ar_probed_qp *probed = ar_probed_qp_of(qp);

    if (!probed)
        return false;

    struct ar_chaos_qp *chaos = &probed->chaos;
    const struct ar_choice_id id = {chaos->stream, AR_FOR_WRITE, chaos->writes++};
    const bool defers = (qp->has_unlanded || (ar_chaos_is_rough(id) && ar_chaos_roll(id) % 2)) &&
                        chaos->unlanded_bytes < MOST_BYTES;
    /* A page that is gone must fail the write now, while it can still be refused. */
    struct unlanded *write = defers && !ar_maps_populate((uintptr_t)to, length, true)
                                 ? malloc(sizeof(*write) + length)
                                 : NULL;

    if (!write)
        return false;
    write->to = to;
    write->length = length;
    memcpy(write->data, data, length);
    ar_list_append(&chaos->writes_unlanded, &write->node);
    chaos->unlanded_bytes += length;
    qp->has_unlanded = true;
    return true;
}
