/* Protection domains, thread domains, and the parent domains that join the two. */
#pragma once

#include "core/object.h"

/* For the probe: the call that a thread is making on objects that allow only one. */
struct ar_visit {
    const char *_Atomic call;
    _Atomic bool reported;
};

struct ar_td {
    struct ibv_td ibv;
    struct ar_object object;
    struct ar_visit visit;
};

struct ar_pd {
    struct ibv_pd ibv;
    struct ar_object object;
    uint32_t id; /* a parent domain has that of its protection domain, so keys work across both */
    _Atomic uint32_t datagram_qps;
    struct ibv_parent_domain_init_attr parent; /* zero in a plain protection domain */
};

/* Memory for a queue, which a parent domain may take from the program's allocator. */
struct ar_queue_memory {
    void *data;
    struct ar_pd *allocator; /* NULL if the memory is our own */
    enum ar_kind kind;
};

static inline struct ar_pd *ar_to_pd(struct ibv_pd *pd)
{
    return ar_container_of(pd, struct ar_pd, ibv);
}

/* The protection domain itself, or the one under a parent domain. */
static inline struct ar_pd *ar_pd_base(struct ar_pd *pd)
{
    return pd->parent.pd ? ar_to_pd(pd->parent.pd) : pd;
}

/* Adds an object to the PD's context, as one of the PD's users. */
int ar_pd_add_object(struct ar_pd *pd, struct ar_object *object, enum ar_kind kind);
int ar_pd_remove_object(struct ar_pd *pd, struct ar_object *object);

/* `pd` may be NULL. Returns 0 or ENOMEM. */
int ar_queue_memory_alloc(struct ar_queue_memory *memory, struct ar_pd *pd, enum ar_kind kind,
                          size_t size);
void ar_queue_memory_free(const struct ar_queue_memory *memory);

struct ibv_td *ar_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int ar_dealloc_td(struct ibv_td *td);
struct ibv_pd *ar_alloc_parent_domain(struct ibv_context *context,
                                      struct ibv_parent_domain_init_attr *attr);
