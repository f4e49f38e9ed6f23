/*
 * A link moves requests and responses between ports; the rules stay in core. It takes requests
 * through `send`, reports on them with queue/sq.h, and hands what arrives to queue/responder.h.
 *
 * Every link has a struct ar_link. What arrives is fetched through an ar_poll_set (engine.h), if it
 * comes to one engine, or else through an ar_port_poller. A link whose peers reach into this
 * process also has an ar_peer_access.
 */
#pragma once

#include "core/device/verbs.h"
#include "core/host/address.h"

struct ar_buffer;
struct ar_device;
struct ar_qp;
struct ar_wqe;
struct ar_xrc_call;

/* Senders cache a group's members for this long, so ibv_attach_mcast waits as long. */
#define AR_GROUP_SETTLE_NS 2000000

enum ar_send_result {
    AR_SEND_COMPLETE,  /* it has taken effect; allowed only if no earlier request is outstanding */
    AR_SEND_IN_FLIGHT, /* the link will call ar_sq_complete() or ar_sq_fail() */
    AR_SEND_BLOCKED,   /* not, or not wholly, sent: the link will call ar_sq_transmit() */
    AR_SEND_FAULT,     /* a page of the local buffer cannot be reached */
};

enum {
    AR_PATH_OPCODES = IBV_WR_ATOMIC_FETCH_AND_ADD + 1,
    AR_POST_NEXT = -1,
};

/*
 * How an RC or UC QP in RTS sends, in place of the link's `send`, for as long as each request can
 * leave at once. There is a function for each opcode.
 */
struct ar_path {
    /*
     * Takes the first request of a program's list, and returns AR_POST_NEXT if others follow. Else
     * it ends the call, as ar_post_queued() does. That also gets a list that it cannot take.
     */
    int (*post[AR_PATH_OPCODES])(struct ar_qp *qp, struct ibv_send_wr *wr,
                                 struct ibv_send_wr **bad_wr);
    /* Takes the request at sq.next. False if it cannot. */
    bool (*transmit[AR_PATH_OPCODES])(struct ar_qp *qp, struct ar_wqe *wqe);
};

/* Inside the QP's engine, except for the last two. Only the first three must not be NULL. */
struct ar_link {
    /* The QP goes to RTR: on the link of its address, or on each if UD. 0 or an errno value. */
    int (*attach)(struct ar_qp *qp);
    /*
     * The QP left for ERR or RESET, or is being destroyed. No byte may land after this returns,
     * unless it sets qp->is_revoking: it must not wait for a peer that is stopped.
     */
    void (*detach)(struct ar_qp *qp);
    /* Sends the request at qp->sq.next, whose local memory is `buffer`. */
    enum ar_send_result (*send)(struct ar_qp *qp, struct ar_wqe *wqe,
                                const struct ar_buffer *buffer);
    const struct ar_path *path;
    /* A request is held back until earlier ones complete: call ar_sq_transmit() as they do. */
    void (*await_completions)(struct ar_qp *qp);
    /* Ends a run of `send` calls, which the link may have been collecting. */
    void (*end_burst)(struct ar_qp *qp);
    /* A request of a connected QP has completed, and the program has not seen that yet. */
    void (*completed)(struct ar_qp *qp, const struct ar_wqe *wqe, enum ibv_wc_status status);
    /* With AR_SQ_HOLDING: releases the requests whose ACKs have come, or are on their way too. */
    void (*release_held)(struct ar_qp *qp, bool even_early);
    /* With AR_SQ_HOLDING: whether a NAK is lost. The link then goes back, as after a time-out. */
    bool (*loses_nak)(struct ar_qp *qp);
    /* Of a connected QP: the PSN after the requests that it has taken. */
    uint32_t (*expected_psn)(const struct ar_qp *qp);
    /* The port was disabled: the QP must take nothing more, not even the rest of a message. */
    void (*port_disabled)(struct ar_qp *qp);
    /* A UD QP joins or leaves a multicast group. */
    int (*join)(struct ar_qp *qp, const union ibv_gid *group);
    void (*leave)(struct ar_qp *qp, const union ibv_gid *group);
    /* From QP 1 to that of address->dgid, on any thread. The MAD may be lost. */
    void (*send_mad)(struct ar_device *device, const struct ar_address *address,
                     const uint8_t mad[AR_MAD_BYTES]);
    /* An rdma_cm listener begins or ends, whose requests had best come straight to this process. */
    void (*listen)(struct ar_device *device, uint16_t port, bool begins);
};

/* Receives what comes to the port as a whole, as packets do. */
struct ar_port_poller {
    /* Outside any engine, on a program's thread whose CQ was empty. True if anything had come. */
    bool (*poll)(struct ar_device *device);
    /* On the progress thread, for packets that no descriptor shows. */
    void (*drain)(struct ar_device *device);
    /* Whether any of the program's threads now calls `poll` at least once a millisecond. */
    void (*set_polling)(struct ar_device *device, bool polling);
};

/* Revokes what peers on this host may do in our memory, and calls them. From any thread. */
struct ar_peer_access {
    /* A key was closed: returns once no peer can still reach memory through it. */
    void (*revoke_key)(struct ar_device *device, uint32_t key);
    /* The same for a QP that `is_revoking`. Outside any engine. */
    void (*revoke_qp)(struct ar_device *device, uint32_t qpn);
    /* Returns once every system call that a peer has begun on our memory is over. */
    void (*revoke_system_calls)(struct ar_device *device);
    /* A key whose pages peers may have mapped was closed: has them unmap those, soon. */
    void (*withdraw_pages)(struct ar_device *device);
    /*
     * Before an adopted region's pages are swapped; `key` is 0 if another device has it. True if a
     * peer may yet write to the old pages.
     */
    bool (*before_swap)(struct ar_device *device, uint32_t key);
    /* `fd` is their memfd, which was mapped at `va`; or -1 if it is still in use. */
    void (*after_swap)(struct ar_device *device, uint32_t key, int fd, uintptr_t va);
    /* Runs ar_xrc_serve_call() in the process that has the QP. Blocks; outside any engine. */
    int (*call_xrc_owner)(struct ar_qp *handle, struct ar_xrc_call *call);
    /* Passes a change or an event of an XRC receive QP on to the processes that hold it. */
    void (*tell_xrc_holders)(struct ar_device *device, const struct ar_xrc_call *news);
};
