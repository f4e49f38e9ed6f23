/* A QP's life, and the ways into ERR and RESET (IBA 10.3.1). */
#pragma once

#include "core/queue/qp.h"

/* In RESET, with no queues. NULL without memory. */
struct ar_qp *ar_qp_allocate(struct ar_device *device, enum ibv_qp_type type);

/* The rest run inside the engine. */

/* Gives the QP a number, and makes it a member of the engine. Returns 0 or ENOMEM. */
int ar_qp_publish(struct ar_qp *qp, struct ar_engine *engine);
/* The same with a number that it has claimed. */
void ar_qp_publish_as(struct ar_qp *qp, struct ar_engine *engine, uint32_t number);
/* The reverse: stops all traffic, and removes the QP's completions. */
void ar_qp_withdraw(struct ar_qp *qp);

/* On the way to RTR. Returns 0 or an errno value. */
int ar_qp_attach_links(struct ar_qp *qp);
/* Changes its share of max_res_rd_atom. Returns 0 or an explained errno value. */
int ar_qp_hold_responder_resources(struct ar_qp *qp, uint32_t count);
/* After any change of its state, link or notices: decides how its requests and receives go. */
void ar_qp_choose_path(struct ar_qp *qp);
/* Has the QP use the uppermost layer of its link. */
void ar_qp_follow_link(struct ar_qp *qp);

/* Moves to ERR and flushes both queues. The link's state for the QP is gone afterwards. */
void ar_qp_enter_error(struct ar_qp *qp);
/* The same for a fatal error of the device's, if the QP is in use. Not inside a link's `send`. */
void ar_qp_fail(struct ar_qp *qp, bool raises_event);
void ar_qp_reset(struct ar_qp *qp);
