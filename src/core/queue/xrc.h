/*
 * XRC receive QPs (IBA annex A14). The target lives in the process that created it. Programs hold
 * handles to it, in that process or another, and each call on a handle is served by the owner. The
 * owner tells other processes of each change, so that one of them can inherit the target.
 * Only an SRQ's own process can reach its receives, so a request for one elsewhere is carried out
 * there, by a shadow of the target.
 */
#pragma once

#include "core/queue/qp.h"
#include "core/queue/srq.h"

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
    AR_XRC_FAIL,    /* from a shadow QP; `argument` is its syndrome */
    AR_XRC_INHERIT, /* opens it, and first makes it from the last news if it does not exist */
    /* News, from the owner. */
    AR_XRC_CHANGE,
    AR_XRC_EVENT, /* `argument` is its type */
};

struct ar_xrc_call {
    uint64_t xrcd_id;
    uint32_t operation;
    uint32_t qpn;
    int32_t argument;
    int32_t result;
    struct ibv_qp_attr attr;
    uint32_t caller; /* the block of the process that has the handle */
    uint64_t handle; /* that process's id for it */
    /* Of news, beside `attr`. */
    ar_shared_flag is_established;
    ar_shared_flag is_on_wire;
};

static inline struct ar_xrcd *ar_to_xrcd(struct ibv_xrcd *xrcd)
{
    return ar_container_of(xrcd, struct ar_xrcd, ibv);
}

/* A target that no program holds yet, or a handle. NULL without memory. */
struct ar_qp *ar_xrc_allocate(struct ar_device *device, enum ar_xrc_role role);

/* Outside any engine. `own_handle` is the caller's, if that is in this process: it gets events. */
void ar_xrc_serve_call(struct ar_device *device, struct ar_xrc_call *call,
                       struct ar_qp *own_handle);

/* Inside the engine. */

/* The XRC SRQ with this number, if it belongs to the engine. */
struct ar_srq *ar_xrc_find_srq(const struct ar_engine *engine, uint32_t number);
/* Forgets the SRQ that the last request named, and abandons an unfinished message. */
void ar_xrc_deselect_srq(struct ar_qp *qp);

/* A shadow in RTR, attached to one link. It is no member of the engine. NULL on failure. */
struct ar_qp *ar_xrc_shadow_create(struct ar_engine *engine, uint32_t number, uint64_t xrcd_id,
                                   const struct ibv_qp_attr *attr,
                                   const struct ar_address *address);
void ar_xrc_shadow_destroy(struct ar_qp *qp);
