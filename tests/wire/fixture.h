/*
 * A fixture for the transport: the real core, under a link that has no socket and no clock. The
 * test carries the packets and keeps the time. Anything unexpected aborts.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "link/roce/transport.h"

#define FIXTURE_CHECK(condition) \
    ((condition) ? (void)0 : fixture_fail(#condition, __FILE__, __LINE__))

enum {
    FIXTURE_DEPTH = 256,
    FIXTURE_QKEY = 0x1234,
    FIXTURE_REMOTE_ACCESS =
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* One QP, with memory of its own that allows everything. */
struct fixture_end {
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
    void (*sent)(struct fixture_end *end, const struct ar_frame *frame);
};

extern uint64_t fixture_now_ns;
extern struct ar_device fixture_device;
extern struct ibv_pd *fixture_pd;
extern const char *fixture_context; /* added to the message of a failure */

_Noreturn void fixture_fail(const char *condition, const char *file, int line);

/* Sensible values of what fixture_connect() takes from its `attr`. */
struct ibv_qp_attr fixture_defaults(void);

void fixture_open(struct fixture_end *end, enum ibv_qp_type type, size_t bytes,
                  void (*sent)(struct fixture_end *end, const struct ar_frame *frame));
void fixture_connect(struct fixture_end *end, struct ibv_qp_attr attr);
void fixture_close(struct fixture_end *end);

struct ibv_sge fixture_sge(const struct fixture_end *end, size_t offset, uint32_t length);
/* These two return what the verb does. */
int fixture_post_receive(struct fixture_end *end, uint64_t wr_id, size_t offset, uint32_t length);
int fixture_post_send(struct fixture_end *end, struct ibv_send_wr *wr);

/* The transport's calls, each from outside the engine. */
void fixture_receive(struct fixture_end *end, const uint8_t *data, size_t length);
bool fixture_settle(struct fixture_end *end, bool may_hold);
void fixture_tick(struct fixture_end *end);
void fixture_take_turn(struct fixture_end *end);

static inline uint64_t fixture_deadline(const struct fixture_end *end)
{
    return ar_transport_deadline(&end->transport);
}
