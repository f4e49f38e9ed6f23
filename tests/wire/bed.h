/*
 * A test bed for the transport: the real core, under a link that has no socket and no clock. The
 * test carries the packets and keeps the time. Anything unexpected aborts.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "link/roce/transport.h"

#define BED_CHECK(condition) ((condition) ? (void)0 : bed_fail(#condition, __FILE__, __LINE__))

enum {
    BED_DEPTH = 256,
    BED_QKEY = 0x1234,
    BED_REMOTE_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* One QP, with memory of its own that allows everything. */
struct bed_end {
    struct ibv_qp *qp;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_xrcd *xrcd;
    struct ibv_srq *srq;
    uint32_t srq_number;
    struct ibv_mr *mr;
    uint8_t *memory;
    struct ar_transport transport;
    struct ar_carrier carrier;
    struct ar_address from_peer; /* what its packets seem to come with */
    void (*sent)(struct bed_end *end, const struct ar_frame *frame);
};

extern uint64_t bed_now_ns;
extern struct ibv_pd *bed_pd;
extern const char *bed_context; /* added to the message of a failure */

_Noreturn void bed_fail(const char *condition, const char *file, int line);

/* Sensible values of what bed_connect() takes from its `attr`. */
struct ibv_qp_attr bed_defaults(void);

void bed_open(struct bed_end *end, enum ibv_qp_type type, size_t bytes,
              void (*sent)(struct bed_end *end, const struct ar_frame *frame));
void bed_connect(struct bed_end *end, struct ibv_qp_attr attr);
void bed_close(struct bed_end *end);

struct ibv_sge bed_sge(const struct bed_end *end, size_t offset, uint32_t length);
/* These two return what the verb does. */
int bed_post_receive(struct bed_end *end, uint64_t wr_id, size_t offset, uint32_t length);
int bed_post_send(struct bed_end *end, struct ibv_send_wr *wr);

/* The transport's calls, each from outside the engine. */
void bed_receive(struct bed_end *end, const uint8_t *data, size_t length);
bool bed_settle(struct bed_end *end, bool may_hold);
void bed_tick(struct bed_end *end);

static inline uint64_t bed_deadline(const struct bed_end *end)
{
    return ar_transport_deadline(&end->transport);
}
