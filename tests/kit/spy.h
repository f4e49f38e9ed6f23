/*
 * Watches the kit's calls to libc and verbs, and makes them fail. The tests link a copy of the kit
 * that is compiled with spy_calls.h in front of each file.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct spy {
    _Atomic long calls;   /* that can fail */
    _Atomic long queries; /* of ports, GIDs and devices */
    _Atomic long live;    /* allocations, mappings, descriptors and verbs objects */
    _Atomic long registrations;
    _Atomic unsigned int region_access; /* of all of them together */
    struct ibv_mr *_Atomic last_region;
    _Atomic long heap_bytes; /* ever asked for */
    _Atomic long locks;
    _Atomic long outside_thread_domain; /* CQs and QPs made */
    long failing_call;                  /* its number; 0 for none */
    const char *failed;                 /* its name, once it has failed */
    const char *unsupported;            /* a call that always gives EOPNOTSUPP */
    bool allows_rnr;                    /* which an SRQ may run into */
    void (*before_registering)(void);

    /* What the device seems to say. */
    bool has_event;
    struct ibv_async_event event;
    void (*edit_port)(struct ibv_port_attr *attributes);
    const struct ibv_gid_entry *gids;
    size_t gid_count;
};

extern struct spy spy;

/* Counts a call, and sets errno if it is to fail. */
bool spy_fails(const char *name);

int spy_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes);
ssize_t spy_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                            size_t capacity, uint32_t flags);
int spy_get_async_event(struct ibv_context *context, struct ibv_async_event *event);
struct ibv_mr *spy_reg_mr(struct ibv_pd *pd, void *address, size_t length, unsigned int access);

/* Turns RNR retries off, so that a missing receive is an error that a test sees. */
int spy_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask);
