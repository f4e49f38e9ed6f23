/*
 * A link moves requests and responses; the rules stay in core. A link takes requests through
 * `send` and reports on them with sq.h, and hands what arrives to responder.h.
 * Any entry but `send` may be NULL.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct ar_buffer;
struct ar_engine;
struct ar_qp;
struct ar_wqe;

/* Senders may go by a list of a group's members that is this old, so attaching waits as long. */
#define AR_GROUP_SETTLE_NS 2000000

enum ar_link_id {
    AR_LINK_LOCAL,
    AR_LINK_ROCE,
    AR_LINK_COUNT,
};

enum ar_send_result {
    AR_SEND_COMPLETE,  /* it has taken effect; allowed only if no earlier request is outstanding */
    AR_SEND_IN_FLIGHT, /* the link will call ar_sq_complete() or ar_sq_fail() */
    AR_SEND_BLOCKED,   /* not, or not wholly, sent: the link will call ar_sq_transmit() */
    AR_SEND_FAULT,     /* a page of the local buffer cannot be reached */
};

struct ar_link {
    /* Outside any engine. */

    /* As the device starts in a process, the local link first. Returns 0 or an errno value. */
    int (*start)(void);
    /* Of the RoCE link: whether it also carries traffic for this host. */
    bool takes_local_traffic;
    /* A program's thread found its CQ empty: receive what has arrived. True if anything had. */
    bool (*poll)(void);

    /* Inside some engine. */

    /* Whether any of the program's threads now calls `poll` at least once a millisecond. */
    void (*set_polling)(bool polling);

    /* Inside the QP's engine. */

    /* The QP goes to RTR: on the link of its address, or on each if UD. 0 or an errno value. */
    int (*attach)(struct ar_qp *qp);
    /* The QP left for ERR or RESET, or is being destroyed. No byte may land after this returns. */
    void (*detach)(struct ar_qp *qp);
    /* Sends the request at qp->sq.next, whose local memory is `buffer`. */
    enum ar_send_result (*send)(struct ar_qp *qp, struct ar_wqe *wqe,
                                const struct ar_buffer *buffer);
    /*
     * A short cut past the queue, which is empty: carries out a write, a read or an atomic at once,
     * or returns false. `wqe` has no gather list, and `local` is the request's memory.
     */
    bool (*at_once)(struct ar_qp *qp, const struct ar_wqe *wqe, char *local);
    /* Ends a run of `send` calls. */
    void (*flush)(struct ar_qp *qp);
    /* Whether an unreliable request waits for first contact with its peer. That ends by itself. */
    bool (*makes_contact)(const struct ar_qp *qp);
    /* A UD QP joins or leaves a multicast group. */
    int (*join)(struct ar_qp *qp, const union ibv_gid *group);
    void (*leave)(struct ar_qp *qp, const union ibv_gid *group);

    /* Inside the engine, and only while its link_state for this link is not NULL. */

    /* Handles what has arrived, within a budget. True if there was anything. */
    bool (*serve)(struct ar_engine *engine);
    /* Nobody polls the engine any more: from now on peers must ring its bell. */
    void (*unwatch)(struct ar_engine *engine);
    /* Moves `from`'s state to `into`, or frees it if `into` is NULL. */
    void (*dissolve)(struct ar_engine *from, struct ar_engine *into);

    /* Of the local link; anywhere. */

    /* A key was closed: returns once no peer can still reach memory through it. */
    void (*revoke_key)(uint32_t key);
    /* Returns once every system call that a peer has begun on our memory is over. */
    void (*revoke_system_calls)(void);
    /* A key whose pages peers may have mapped was closed: has them unmap those, soon. */
    void (*withdraw_pages)(void);
    /* Before an adopted region's pages are swapped. True if a peer may yet write to the old. */
    bool (*before_swap)(uint32_t key);
    /* `fd` is their memfd, which was mapped at `host`; or -1 if it is still in use. */
    void (*after_swap)(uint32_t key, int fd, uintptr_t host);
    /* Runs ar_xrc_serve_call() in the process that owns `qpn`. Blocks; outside any engine. */
    int (*call_owner)(uint32_t qpn, void *call, size_t size);
};

/*
 * Filled in before the device is first opened. A link that is off is NULL. The
 * probe swaps entries, so the tables must be writable, and nothing may call around them.
 */
extern const struct ar_link *ar_links[AR_LINK_COUNT];
