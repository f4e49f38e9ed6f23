/*
 * --capture: appends RoCEv2 packets to a pcap file. The local link has no packets, so the
 * requester writes those that a wire would have carried, in both directions.
 */
#pragma once

#include "core/sq.h"
#include "link/roce/packet.h"

struct ar_capture_qp {
    uint32_t unsent;     /* the first request that is not in the file */
    uint32_t unanswered; /* the first whose response is not */
    uint32_t request_psn;
    uint32_t response_psn;
    uint32_t msn;
};

/* Opens the file, unless this process has. Returns 0 or an explained errno value. */
int ar_capture_start(void);
void ar_capture_forget(void);
bool ar_capture_is_on(void);

/* From any thread. */
void ar_capture_frame(const struct ar_address *address, const struct ar_frame *frame);
void ar_capture_mad(const struct ar_address *address, const uint8_t *mad);

/* Inside the engine of a QP on the local link. */

void ar_capture_qp_init(struct ar_capture_qp *capture, const struct ar_qp *qp);
/* The request at sq.next, unless it is in the file already. */
void ar_capture_request(struct ar_capture_qp *capture, const struct ar_qp *qp,
                        const struct ar_wqe *wqe, const struct ar_buffer *buffer);
/* The requests before `end` have succeeded. */
void ar_capture_responses(struct ar_capture_qp *capture, const struct ar_qp *qp, uint32_t end);
/* The QP leaves its link, maybe because its peer refused a request. */
void ar_capture_ending(struct ar_capture_qp *capture, const struct ar_qp *qp);
