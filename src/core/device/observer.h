/*
 * What a layer can see inside core. Only rare paths ask: making an object, and using a key that has
 * AR_KEY_WATCHED, a flag which also keeps peers from reaching the region directly.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ar_buffer;
struct ar_qp;

struct ar_observer {
    /* The `origin` of the object that this thread is making. */
    void *(*origin)(void);

    /* The rest run inside the QP's engine. */

    /*
     * qp->incoming is about to take bytes up to `end`. It may put other memory in place of
     * `buffer`, and must then copy the message itself before the completion can be polled.
     */
    void (*receive_opens)(struct ar_qp *qp, uint32_t end, struct ar_buffer *buffer);
    /* A request is about to use this rkey. `is_relaxed`: for a write that need not keep order. */
    void (*rkey_is_used)(const struct ar_qp *qp, uint32_t rkey, bool is_relaxed);
    /* Such a write's bytes. True if it keeps them, and has set qp->has_unlanded. */
    bool (*defer_write)(struct ar_qp *qp, char *to, const void *data, uint32_t length);
    void (*land_writes)(struct ar_qp *qp);
};
