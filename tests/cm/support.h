/*
 * What the cases share. They use librdmacm alone, so they also run on a kernel's rdma_cm, with
 * VERBS_TEST_ADDRESS and VERBS_TEST_ADDRESS6 naming addresses of its device. Process 0 is the
 * client.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "harness/harness.h"

enum {
    PATIENCE_MS = 30000,
    REQUEST_BYTES = 56,
    REPLY_BYTES = 196,
    REJECT_BYTES = 148,
    LOOKUP_BYTES = 180,
    LOOKUP_REPLY_BYTES = 136,
    GRH_BYTES = 40,

    REJECT_TIMEOUT = 4,
    REJECT_NO_LISTENER = 8,
    REJECT_STALE = 10,
    REJECT_BY_PROGRAM = 28,
};

union location {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_storage storage;
};

/* An event that has been acknowledged, with a copy of its private data. */
struct seen {
    struct rdma_cm_event event;
    uint8_t data[256];
};

union location parse_address(const char *text, uint16_t port);
union location host(uint16_t port);
/* Skips the case if the device has no IPv6 address. */
union location host6(uint16_t port);
/* Skips the case if the address is a loopback address. */
void need_interface(union location address);
bool same_address(const void *actual, union location expected);

/* The process's own channel, made at the first call. */
struct rdma_event_channel *channel(void);
struct rdma_cm_id *new_id(enum rdma_port_space space);
int bind_to(struct rdma_cm_id *id, union location address);
int set_int_option(struct rdma_cm_id *id, int name, int value);
uint16_t port_of(struct rdma_cm_id *id);
struct rdma_cm_id *listen_at(enum rdma_port_space space, union location address, int backlog);
/* A new id with its address and route resolved. */
struct rdma_cm_id *route_to(enum rdma_port_space space, union location address);
/* Destroys the id's QP too, and unlike rdma_destroy_ep() checks the result. */
void destroy(struct rdma_cm_id *id);

bool has_event(const struct rdma_event_channel *from, int wait_ms);
/* Blocks until there is one. */
struct seen take_event(struct rdma_event_channel *from);
/* The next event, passing over the end of a time-wait unless that is what is expected. */
struct seen expect_on(struct rdma_event_channel *from, enum rdma_cm_event_type type, int status);
#define EXPECT_STATUS(type, status) AT(expect_on(channel(), RDMA_CM_EVENT_##type, status))
#define EXPECT(type) EXPECT_STATUS(type, 0)

/* Bytes that depend on the salt. A check also wants zeros from `size` up to `full_size`. */
const uint8_t *pattern(unsigned salt);
void check_private_data(const struct seen *seen, unsigned salt, size_t size, size_t full_size);

/* Gives the id a QP of its type, with CQs of its own. */
int try_add_qp(struct rdma_cm_id *id);
void add_qp(struct rdma_cm_id *id);
struct ibv_qp_attr attributes_of(struct ibv_qp *qp);
/* Both ends call it: a message goes each way, and is checked. */
void exchange_messages(struct rdma_cm_id *id);

/*
 * Both ends call these. The server gets its listener, and the client an id with a route to it.
 * Then each gets its end of a request, and of a connection.
 */
struct rdma_cm_id *rendezvous_at(enum rdma_port_space space, union location (*address)(uint16_t));
struct rdma_cm_id *rendezvous(enum rdma_port_space space);
struct rdma_cm_id *request(struct rdma_cm_id *id);
struct rdma_cm_id *establish(struct rdma_cm_id *id);
/* Both ends call it; the client disconnects first. */
void hang_up(struct rdma_cm_id *id);

/* Parameters for an id without a QP. Each has a QP number of its own, as the kernel demands. */
struct rdma_conn_param *without_qp(void);
