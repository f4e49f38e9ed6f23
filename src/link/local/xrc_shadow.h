/*
 * An XRC request goes straight to the process that has its SRQ. If the receive QP lives elsewhere,
 * a shadow QP takes its place here, following the QP's record in its owner's directory.
 */
#pragma once

#include "core/queue/qp.h"

/* Inside the engine. NULL unless the number is that of an XRC receive QP which is receiving. */
struct ar_qp *ar_xrc_shadow_find(struct ar_engine *engine, uint32_t number);
/* Whether the HELLO of the QP's process has yet to come. */
bool ar_xrc_shadow_awaits_owner(struct ar_device *device, uint32_t number);
/* Tells the real QP that its shadow refused a request. */
void ar_xrc_shadow_report(const struct ar_qp *qp, enum ar_syndrome syndrome);
/* Frees them if `into` is NULL. */
void ar_xrc_shadows_move(struct ar_list *xrc_shadows, struct ar_engine *into);
