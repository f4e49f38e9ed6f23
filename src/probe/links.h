/* The layer between core and the links, where each request passes. */
#pragma once

#include "core/sq.h"
#include "probe/capture.h"
#include "probe/requests.h"
#include "probe/strict.h"

/* What the layer knows of a QP: from its first request until it leaves its links. */
struct ar_probed_qp {
    struct ar_qp *qp;
    uint32_t unseen; /* the first request that was never offered */
    struct ar_request_faults faults;
    struct ar_strict_qp strict;
    struct ar_capture_qp capture;
};

static inline struct ar_link *ar_links_edit(enum ar_link_id link)
{
    return (struct ar_link *)ar_links[link];
}

void ar_links_register(void);
void ar_links_intercept(void);

/* Hands a request to the link itself. */
enum ar_send_result ar_links_pass(struct ar_probed_qp *probed, enum ar_link_id link,
                                  struct ar_wqe *wqe, const struct ar_buffer *buffer);
