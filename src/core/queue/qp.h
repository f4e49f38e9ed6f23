/* Queue pairs. Everything here is used from inside the QP's engine. */
#pragma once

#include "core/memory/buffer.h"
#include "core/queue/rq.h"
#include "core/queue/wqe.h"

#define AR_RNR_RETRY_FOREVER 7 /* as a value of rnr_retry */

struct ar_fabric_qp;
struct ar_matcher;
struct ar_xrcd;

/* Who is notified of each send completion, besides the CQ. Usually nobody. */
enum ar_sq_notice {
    AR_SQ_DRAINING = 1 << 0, /* in SQD, until `drain_end` */
    AR_SQ_LINK = 1 << 1,     /* its link has `completed` */
    AR_SQ_INTERNAL = 1 << 2, /* tag matching posted the requests: call recv_ops->sent */
    AR_SQ_HOLDING = 1 << 3,  /* a success is reported only by ar_sq_release() */
    AR_SQ_KEEPING = 1 << 4,  /* the same, and from `first_kept` on not even when its ACK has come */
};

/* Indexes count up for ever: retired <= reported <= completed <= next <= posted. */
struct ar_sq {
    char *entries;
    uint32_t stride;
    uint32_t mask;
    uint32_t posted;
    uint32_t next; /* to send */
    uint32_t completed;
    uint32_t reported;   /* covered by a completion entry */
    uint32_t end;        /* there is room up to here, and maybe more by now */
    uint32_t drain_end;  /* in SQD, the first request that must wait */
    uint32_t psn_offset; /* of the oldest incomplete request's first PSN from `completed` */
    uint32_t held;       /* the last of the completed, whose ACKs are yet to arrive */
    uint8_t notices;     /* enum ar_sq_notice */
    uint32_t first_kept;
    /* Covered by an entry that was polled. On a line that only pollers write. */
    _Alignas(AR_CACHE_LINE) struct ar_retired retired;
    struct ar_queue_memory memory;
};

/* The responder's result: an ACK, or the kind of NAK that the AETH syndrome would carry. */
enum ar_syndrome {
    AR_ACCEPTED,
    AR_RNR_NAK, /* no receive is posted */
    AR_INVALID_REQUEST,
    AR_ACCESS_ERROR,
    AR_OPERATION_ERROR,
};

/* What the last packet of a message adds to the receive's completion. */
struct ar_arrival {
    uint8_t opcode; /* enum ibv_wr_opcode */
    bool solicited;
    uint32_t imm;          /* as in struct ar_wqe */
    uint32_t write_length; /* of a write with immediate data */
};

/*
 * How a QP finds room for a message: in a receive queue (receive.h), in the XRC SRQ that the
 * request names (xrc.h), or by matching tags (tags.h). Links call these through responder.h.
 */
struct ar_recv_ops {
    enum ar_syndrome (*begin)(struct ar_qp *qp);
    enum ar_syndrome (*open)(struct ar_qp *qp, uint32_t length, struct ar_buffer *buffer);
    enum ar_syndrome (*deliver)(struct ar_qp *qp, const struct ar_arrival *arrival);
    enum ar_syndrome (*take_whole)(struct ar_qp *qp, const struct ar_arrival *arrival,
                                   const void *data, uint32_t length);
    /* The rest may be NULL. */
    enum ar_syndrome (*select_srq)(struct ar_qp *qp, uint32_t srq_number);
    /* The QP has gone to ERR or RESET, and is about to be flushed or emptied. */
    void (*stop)(struct ar_qp *qp);
    /* It has raised an event. */
    void (*raised)(struct ar_qp *qp, enum ibv_event_type type);
    /* With AR_SQ_INTERNAL, in place of a completion entry. */
    void (*sent)(struct ar_qp *qp, const struct ar_wqe *wqe, enum ibv_wc_status status);
};

/* The receive that an arriving message fills. */
struct ar_incoming {
    bool active;
    enum ibv_wc_status error; /* why it could not take the message */
    uint32_t offset;
    uint32_t sge_count;
    uint64_t wr_id;
    bool has_slot; /* in the receive queue; a tag has none */
    struct ibv_sge sges[AR_MAX_SGE];
};

/* Bytes held back from a write's packet, so that a word that spans two lands in one store. */
struct ar_split_word {
    char bytes[8];
    uint8_t length;
};

/* Requests under construction between ibv_wr_start and ibv_wr_complete. */
struct ar_wr_batch {
    struct ar_guard_thread *_Atomic owner;
    uint32_t first;
    uint32_t count;
    int error;
    struct ar_wqe *current;
    uint8_t missing;    /* setters that the current request still needs */
    uint8_t addressing; /* the one for a destination, if this type of QP needs it */
    bool is_unguarded;  /* the QP is in a thread domain */
};

enum ar_xrc_role {
    AR_XRC_TARGET, /* the QP itself, which has the number, and which no program holds */
    AR_XRC_HANDLE, /* what a program holds, in the target's process or another */
    AR_XRC_SHADOW, /* acts for a target of another process, on the SRQs of this one */
};

/* Of an XRC receive QP: see xrc.h. */
struct ar_xrc_qp {
    enum ar_xrc_role role;
    uint64_t xrcd_id;
    struct ar_xrcd *xrcd;    /* of a handle */
    uint64_t handle_id;      /* of a handle */
    uint32_t handle_count;   /* of a target, in every process */
    struct ar_list handles;  /* of a target: those in this process; of a handle: its node */
    struct ar_list srq_node; /* among the responders of the selected SRQ */
    uint8_t refusal;         /* of a shadow in ERR: the syndrome that its target must hear of */
};

struct ar_qp {
    union {
        struct ibv_qp ibv;
        struct ibv_qp_ex ex;
    };
    /* The builders that newer headers have after ibv_qp_ex's, then zeros. */
    void *newer_builders[16];

    struct ar_member member;
    struct ar_device *device;
    enum ibv_qp_state state; /* ibv.state is only what the program last asked for or was told */
    enum ibv_qp_type type;
    uint32_t number;
    uint32_t pd_id;
    uint32_t opcodes;           /* a bit for each that the transport and the device have */
    uint32_t max_message;       /* for UD, the port's MTU */
    uint32_t mtu_bytes;         /* of a connected QP from RTR on; else UINT32_MAX */
    uint32_t received_packets;  /* that the local link's requests would have taken */
    uint8_t forced_flags;       /* IBV_SEND_SIGNALED, under sq_sig_all */
    bool is_revoking;           /* it has stopped, but a stopped peer is in a copy through it */
    bool established;           /* a request has arrived, or the QP has been in RTS */
    const struct ar_link *link; /* of a connected QP, from RTR on: the uppermost layer */
    void *link_state[AR_LINK_COUNT]; /* set by `attach`; core clears it after `detach` */
    struct ar_fabric_qp *fabric_qp;  /* link/fabric's, while it is attached */
    uint8_t attached_links;
    /* See ar_qp_choose_path(). Opcodes from `path_opcodes` on are not for ibv_post_send's path. */
    const struct ar_path *path;
    _Atomic uint32_t path_opcodes;
    struct ar_key_hints key_hints;
    struct ar_cq *send_cq;
    struct ar_sq sq;
    struct ar_wr_batch batch;

    const struct ar_recv_ops *recv_ops;
    const struct ar_target *target; /* of the latest request */
    struct ar_target own_target;
    struct ar_rq own_rq;

    struct ibv_qp_attr attr; /* all that was set; the PSNs are the first ones, until it stops */
    uint8_t max_sges[AR_WR_OPCODE_COUNT];
    struct ar_address address;
    struct ar_split_word split_word;
    bool has_unlanded; /* see ar_responder_land() */
    /* The request that last got an RNR NAK, and since when it has; AR_NEVER once that was told. */
    uint32_t rnr_request;
    uint64_t rnr_since_ns;
    struct ar_incoming incoming;

    struct ar_object object;
    struct ar_event_source events;
    struct ar_matcher *matcher;   /* of a QP of a TM-SRQ */
    struct ar_list groups;        /* multicast attachments */
    uint32_t responder_resources; /* its share of max_res_rd_atom */
    uint32_t create_flags;
    bool extended;
    uint32_t builder_opcodes; /* a bit for each that send_ops_flags asked for */

    struct ar_xrc_qp xrc;
    uint64_t served_bytes; /* of writes, reads and atomics, but for this connection's direct ones */
};

static inline struct ar_qp *ar_to_qp(struct ibv_qp *qp)
{
    return (struct ar_qp *)qp;
}

static inline struct ar_engine *ar_qp_engine(const struct ar_qp *qp)
{
    return ar_engine_of(&qp->member);
}

static inline bool ar_qp_is_reliable(const struct ar_qp *qp)
{
    return qp->type != IBV_QPT_UC && qp->type != IBV_QPT_UD;
}

/* RTR, RTS, SQD or SQE. */
static inline bool ar_qp_receives(const struct ar_qp *qp)
{
    return qp->state >= IBV_QPS_RTR && qp->state <= IBV_QPS_SQE;
}

/* The IBV_ACCESS_REMOTE_* operations that the QP serves. Reads and atomics need resources. */
static inline uint32_t ar_qp_remote_access(const struct ar_qp *qp)
{
    const uint32_t rd_atomic = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

    return qp->attr.qp_access_flags &
           (IBV_ACCESS_REMOTE_WRITE | (qp->attr.max_dest_rd_atomic ? rd_atomic : 0));
}

/* The PSNs that a request of this length takes. */
AR_INLINE uint32_t ar_qp_count_packets(const struct ar_qp *qp, uint32_t length)
{
    return ar_likely(length <= qp->mtu_bytes) ? 1
                                              : ((length - 1) >> __builtin_ctz(qp->mtu_bytes)) + 1;
}

static inline bool ar_qp_is_shadow(const struct ar_qp *qp)
{
    return qp->xrc.role == AR_XRC_SHADOW;
}

/* The QP with this number, if it belongs to the engine that the caller is inside. */
static inline struct ar_qp *ar_qp_find(const struct ar_engine *engine, uint32_t number)
{
    const struct ar_number_record *record = &engine->numbers[ar_number_slot(number)];

    if (ar_load_relaxed(&record->engine_id) != ar_load_relaxed(&engine->id) ||
        ar_load_relaxed(&record->number) != number || ar_load_relaxed(&record->is_srq))
        return NULL;
    return engine->number_owners[ar_number_slot(number)];
}

/* From outside: enters the QP's engine and returns the QP, or NULL if there is none. */
struct ar_qp *ar_qp_enter_number(const struct ar_device *device, uint32_t number);

typedef void ar_qp_visitor(struct ar_qp *qp, void *argument);

/* From outside: visits each QP from inside its engine, in the order of their numbers. */
void ar_device_for_each_qp(const struct ar_device *device, ar_qp_visitor *visit, void *argument);
/* From inside an engine: visits its own. */
void ar_engine_for_each_qp(struct ar_engine *engine, ar_qp_visitor *visit, void *argument);

/* For a new QP: tells peers how they can wake a program that sleeps on its CQs. */
void ar_qp_publish_wake(struct ar_qp *qp);
/* Tells peers on the host what the QP accepts. */
void ar_qp_publish_access(const struct ar_qp *qp);

/* A UD QP's attachment to a multicast group, on its list `groups`. */
struct ar_mcast_attachment {
    struct ar_list node;
    union ibv_gid group;
    /* For the limits, under ar_process.attachments_lock. */
    struct ar_device *device;
    struct ar_mcast_attachment *next;
    bool stands_for_group; /* one of each group does */
};

/* NULL unless the QP is attached to the group. */
struct ar_mcast_attachment *ar_qp_in_group(const struct ar_qp *qp, const union ibv_gid *group);

/* The PSN of the next request packet that a connected QP would take. */
uint32_t ar_qp_expected_psn(const struct ar_qp *qp);

const char *ar_qp_state_name(enum ibv_qp_state state);

/* The local ACK timeout, 4.096 us * 2^timeout or AR_NEVER for 0; and an RNR NAK's delay. */
uint64_t ar_ack_timeout_ns(uint8_t timeout);
uint64_t ar_rnr_delay_ns(uint8_t code);
