/*
 * XRC domains and receive QPs. A receive QP lives in the process that created it. Programs hold
 * handles to it, in that process or another, and each call on a handle is served by the owner.
 */
#pragma once

#include "core/qp.h"

struct ar_xrcd {
    struct ibv_xrcd ibv;
    struct ar_object object;
    struct ar_member member;
    uint64_t id; /* equal in all who opened the same file */
    int lock_fd; /* holds a lock on the file, which tells others that the domain exists */
};

enum ar_xrc_operation {
    AR_XRC_OPEN,
    AR_XRC_CLOSE,
    AR_XRC_MODIFY,
    AR_XRC_QUERY,
    AR_XRC_FAIL, /* from a stand-in; `argument` is its verdict */
};

struct ar_xrc_call {
    uint64_t xrcd_id;
    uint32_t operation;
    uint32_t qpn;
    int32_t argument;
    int32_t result;
    struct ibv_qp_attr attr;
    uint32_t caller; /* the block of the process that has the handle */
};

static inline struct ar_xrcd *ar_to_xrcd(struct ibv_xrcd *xrcd)
{
    return ar_container_of(xrcd, struct ar_xrcd, ibv);
}

/* Outside any engine. */
struct ibv_xrcd *ar_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init);
int ar_close_xrcd(struct ibv_xrcd *xrcd);
struct ibv_qp *ar_xrc_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
struct ibv_qp *ar_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);
int ar_xrc_close_handle(struct ar_qp *handle);
int ar_xrc_call_handle(struct ar_qp *handle, enum ar_xrc_operation operation,
                       struct ibv_qp_attr *attr, int mask);
void ar_xrc_serve_call(struct ar_xrc_call *call);

/* Inside the engine. */

/* The XRC SRQ with this number, if it belongs to the engine. */
struct ar_srq *ar_xrc_find_srq(const struct ar_engine *engine, uint32_t number);
/* Forgets the SRQ that the last request named, and abandons an unfinished message. */
void ar_xrc_deselect_srq(struct ar_qp *qp);
