/* The device under test, the objects made on it, its counters and its asynchronous events. */
#pragma once

#include "case.h"
#include "qp.h"

struct device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr_ex attr;
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    union ibv_gid gid;
    uint8_t gid_index;
    size_t page;
    bool is_anyrdma;
    bool is_local; /* anyrdma, and peers are reached through shared memory */
    /* How the queues that the harness makes from now on are used: */
    bool extended;           /* through ibv_wr_* and ibv_start_poll */
    struct ibv_pd *queue_pd; /* pd, or a parent domain with a thread domain */
};

extern struct device dev;

void open_device(void);
struct ibv_context *open_context(void);
/* Makes later queues under a new thread domain, or thread-safe. */
void use_thread_domain(void);
void use_locks(void);

/* Skips the case if the device lacks a feature. On anyrdma, which has them all, it fails. */
#define NEED(condition, feature) AT(need_feature(condition, "the device has no " feature))
void need_feature(bool condition, const char *reason);
/* Skip what only anyrdma promises, or only between processes of one host. */
void only_anyrdma(void);
void only_local_link(void);

/* In the order in which they can be destroyed. */
enum kind {
    KIND_MW,
    KIND_QP,
    KIND_AH,
    KIND_SRQ,
    KIND_MR,
    KIND_DM,
    KIND_CQ,
    KIND_CHANNEL,
    KIND_XRCD,
    KIND_PD,
    KIND_TD,
    KIND_CONTEXT,
    KIND_MEMORY,
};

/* clang-format off */
#define KIND_OF(object) _Generic(object,                                         \
    struct ibv_qp *: KIND_QP, struct ibv_mw *: KIND_MW, struct ibv_ah *: KIND_AH, \
    struct ibv_srq *: KIND_SRQ, struct ibv_mr *: KIND_MR, struct ibv_dm *: KIND_DM, \
    struct ibv_cq *: KIND_CQ, struct ibv_cq_ex *: KIND_CQ,                       \
    struct ibv_comp_channel *: KIND_CHANNEL, struct ibv_xrcd *: KIND_XRCD,       \
    struct ibv_pd *: KIND_PD, struct ibv_td *: KIND_TD,                          \
    struct ibv_context *: KIND_CONTEXT, void *: KIND_MEMORY)
/* clang-format on */

/* Checks that the call made an object, which is destroyed when the case ends if not before. */
#define OWN(call) ((__typeof__(call))AT(own(KIND_OF(call), call, #call)))
#define DESTROY(object) CHECK_OK(try_destroy(object))
void *own(enum kind kind, void *object, const char *text);
int try_destroy(void *object);
/* Destroys every object of the kinds up to `last`. */
void destroy_all(enum kind last);

uint64_t counter(const char *name);
/* The counter of the way that VERBS_TEST_WAY names, or NULL. */
const char *way_counter(void);
void check_no_other_way(void);

bool is_readable(int fd, int timeout_ms);
/* Waits for the next event, which must be this one, and acknowledges it. */
#define EXPECT_EVENT(type, object) AT(expect_event(type, object))
#define EXPECT_NO_EVENT() CHECK(!is_readable(dev.context->async_fd, QUIET_MS))
void expect_event(enum ibv_event_type type, const void *object);
