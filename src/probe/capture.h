/*
 * --capture: appends RoCEv2 packets to a pcap file. The local link has no packets, so the
 * requester writes those that a wire would have carried, in both directions.
 */
#pragma once

#include "core/queue/qp.h"
#include "link/roce/carrier.h"
#include "probe/state.h"

struct ar_capture_qp {
    uint32_t unsent; /* the first request that is not in the file */
    uint32_t request_psn;
    uint32_t response_psn;
    uint32_t msn;
};

/* Opens the file. Returns 0 or an explained errno value. */
int ar_capture_start(struct ar_probe_state *state, const char *path);

/* From any thread. They do nothing without --capture. */
void ar_capture_frame(const struct ar_device *device, const struct ar_address *address,
                      const struct ar_frame *frame);
void ar_capture_mad(const struct ar_device *device, const struct ar_address *address,
                    const uint8_t *mad);

/* Inside the engine of a QP on the local link. */

/* The request at sq.next, unless it is in the file already. */
void ar_capture_request(struct ar_capture_qp *capture, const struct ar_qp *qp,
                        const struct ar_wqe *wqe, const struct ar_buffer *buffer);
/* The acknowledgement, response or NAK that this completion stands for. */
void ar_capture_completion(struct ar_capture_qp *capture, const struct ar_qp *qp,
                           const struct ar_wqe *wqe, enum ibv_wc_status status);
