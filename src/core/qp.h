/* Queue pairs. Everything here is used from inside the QP's engine. */
#pragma once

#include "core/port.h"
#include "core/srq.h"

/* Older headers lack these; the values are part of the kernel's interface. */
enum {
    AR_WR_FLUSH = 14,
    AR_WR_ATOMIC_WRITE = 15,
    AR_WR_OPCODE_COUNT,
    AR_WC_FLUSH = 8,
    AR_WC_ATOMIC_WRITE = 9,
    AR_ACCESS_FLUSH_GLOBAL = 1 << 8,
    AR_ACCESS_FLUSH_PERSISTENT = 1 << 9,
};

struct ar_bind {
    uint32_t window_key; /* any key of the window's slot */
    uint32_t region_key; /* 0 to unbind a type 1 window */
    uint64_t address;
    uint64_t length;
    uint32_t access;
    bool type_1;
};

/* A send request. Its gather list, or its inline data, follows it. */
struct ar_wqe {
    uint64_t wr_id;
    uint8_t opcode; /* enum ibv_wr_opcode */
    uint8_t flags;  /* enum ibv_send_flags */
    uint16_t sge_count;
    uint32_t length;
    uint64_t remote_address;
    uint32_t rkey;   /* also a datagram's Q_Key, and a window's new key */
    uint32_t imm;    /* in network order; or, in host order, the key to invalidate */
    uint32_t target; /* a datagram's QP, or the XRC SRQ */
    uint64_t link_scratch[2];
    union {
        struct {
            uint64_t compare_add;
            uint64_t swap;
        } atomic;
        struct {
            uint32_t length;
            uint8_t placement; /* 1: global, 2: persistent */
            uint8_t level;     /* 0: the range, 1: the whole region */
        } flush;
        struct ar_address address;
        struct ar_bind bind;
    };
    struct ibv_sge sges[];
};

/* Indexes count up for ever: retired <= reported <= completed <= next <= posted. */
struct ar_sq {
    char *entries;
    uint32_t stride;
    uint32_t mask;
    uint32_t posted;
    uint32_t next; /* to send */
    uint32_t completed;
    uint32_t reported;  /* covered by a completion entry */
    uint32_t retired;   /* covered by one that was polled */
    uint32_t drain_end; /* in SQD, the first request that must wait */
    bool draining;
    struct ar_queue_memory memory;
};

/* The receive that an arriving message fills. */
struct ar_incoming {
    bool active;
    enum ibv_wc_status error; /* why it could not take the message */
    uint32_t offset;
    uint32_t sge_count;
    uint64_t wr_id;
    struct ibv_sge sges[AR_MAX_SGE];
};

/* The start of a word whose end is in the next packet of a write. */
struct ar_split_word {
    char bytes[8];
    uint8_t length;
};

/* Requests under construction between ibv_wr_start and ibv_wr_complete. */
struct ar_wr_batch {
    struct ar_guard_thread *_Atomic owner;
    uint32_t first;
    uint32_t count;
    uint32_t room;
    int error;
    struct ar_wqe *current;
    uint8_t missing; /* setters that the current request still needs */
};

struct ar_qp {
    union {
        struct ibv_qp ibv;
        struct ibv_qp_ex ex;
    };
    /* The builders that newer headers have after ibv_qp_ex's, then zeros. */
    void *newer_builders[16];

    struct ar_member member;
    enum ibv_qp_state state; /* ibv.state is only what the program last asked for or was told */
    enum ibv_qp_type type;
    uint32_t number;
    uint32_t pd_id;
    uint32_t opcodes;                /* a bit for each that the transport has */
    uint32_t max_message;            /* for UD, the port's MTU */
    uint8_t forced_flags;            /* IBV_SEND_SIGNALED, under sq_sig_all */
    bool established;                /* a request has arrived, or the QP has been in RTS */
    const struct ar_link *link;      /* of a connected QP, from RTR on */
    void *link_state[AR_LINK_COUNT]; /* set by `attach`, cleared by `detach` */
    uint8_t attached_links;
    const struct ar_key_record *send_key_hint;
    const struct ar_key_record *receive_key_hint;
    struct ar_cq *send_cq;
    struct ar_sq sq;
    struct ar_wr_batch batch;

    /* On an XRC receive QP these three, and pd_id, follow the SRQ that a request names. */
    struct ar_cq *recv_cq;
    struct ar_srq *srq;
    struct ar_rq *rq;
    struct ar_rq own_rq;

    struct ibv_qp_attr attr; /* all that was set; a link that uses PSNs keeps its own */
    struct ar_address address;
    struct ar_split_word split_word;
    struct ar_incoming incoming;

    struct ar_object object;
    struct ar_event_source events;
    struct ar_matcher *matcher; /* of a QP of a TM-SRQ */
    struct ar_list groups;      /* multicast attachments */
    uint32_t create_flags;
    bool extended;
    uint32_t builder_opcodes; /* a bit for each that send_ops_flags asked for */

    /* XRC receive QPs: the program holds handles, which share one hidden QP. */
    struct ar_xrcd *xrcd; /* of a handle */
    uint64_t xrcd_id;
    bool is_handle;
    uint32_t handle_count;   /* of the hidden QP, in every process */
    struct ar_list handles;  /* of the hidden QP: those in this process; of a handle: its node */
    struct ar_list srq_node; /* among the responders of `srq` */
    uint8_t refusal;         /* of a stand-in in ERR: the verdict that its QP must hear of */
    bool is_stand_in;        /* acts for a receive QP of another process, on an SRQ of this one */

    /* The probe's. */
    struct ar_probed_qp *probed;
    int (*unprobed_wr_complete)(struct ibv_qp_ex *qp);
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
    const uint32_t fetches = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

    return qp->attr.qp_access_flags &
           (IBV_ACCESS_REMOTE_WRITE | (qp->attr.max_dest_rd_atomic ? fetches : 0));
}

/* The QP with this number, if it belongs to the engine that the caller is inside. */
static inline struct ar_qp *ar_qp_find(const struct ar_engine *engine, uint32_t number)
{
    const struct ar_number_record *record = ar_own_record(number);

    if (ar_load_relaxed(&record->engine_id) != ar_load_relaxed(&engine->id) ||
        ar_load_relaxed(&record->number) != number || ar_load_relaxed(&record->is_srq))
        return NULL;
    return ar_number_owners[ar_number_slot(number)];
}

/* From outside: enters the QP's engine and returns the QP, or NULL if there is none. */
struct ar_qp *ar_qp_enter_number(uint32_t number);

/* qp.c */
struct ibv_qp *ar_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
struct ar_qp *ar_qp_allocate(enum ibv_qp_type type);
/* Gives the QP a number, and makes it a member of the engine. Returns 0 or ENOMEM. */
int ar_qp_publish(struct ar_qp *qp, struct ar_engine *engine);
/* The reverse: stops all traffic, and removes the QP's completions. */
void ar_qp_withdraw(struct ar_qp *qp);

/* qp_state.c */
/* Moves to ERR and flushes both queues. The link's state for the QP is gone afterwards. */
void ar_qp_enter_error(struct ar_qp *qp);
void ar_qp_reset(struct ar_qp *qp);
void ar_qp_publish_gate(const struct ar_qp *qp);
int ar_qp_modify(struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask);
void ar_qp_describe(const struct ar_qp *qp, struct ibv_qp_attr *attr);
const char *ar_qp_state_name(enum ibv_qp_state state);

int ar_qp_relevant_mask(const struct ar_qp *qp, int mask);

/* qp_check.c: whether the transition is legal, and each value. 0 or an explained errno value. */
int ar_qp_check_modify(const struct ar_qp *qp, const struct ibv_qp_attr *attr, int mask);

/* multicast.c: a UD QP's attachments. */
bool ar_qp_in_group(const struct ar_qp *qp, const union ibv_gid *group);
void ar_qp_leave_groups(struct ar_qp *qp);

/* The time that `timeout` stands for, or AR_NEVER for 0; and that of an RNR timer's code. */
uint64_t ar_ack_timeout_ns(uint8_t timeout);
uint64_t ar_rnr_delay_ns(uint8_t code);
