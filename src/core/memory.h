/* Memory regions, memory windows and device memory. */
#pragma once

#include "core/backing.h"
#include "core/qp.h"

struct ar_dm {
    struct ibv_dm ibv;
    struct ar_object object;
    int fd;
    char *memory;
    size_t length;
};

/* Regions and windows share the key table, and both begin with this. */
struct ar_key_holder {
    bool is_window;
};

struct ar_mr {
    struct ar_key_holder holder;
    struct ibv_mr ibv;
    char provider_fields[16]; /* libibverbs keeps a type and access flags here */
    struct ar_object object;  /* its users are the windows bound to it, under the key lock */
    struct ar_grant grant;
    struct ar_dm *dm;
    struct ar_backing backing;
    bool granted; /* a peer may have mapped its pages; under the key lock */
};

struct ar_mw {
    struct ar_key_holder holder;
    struct ibv_mw ibv;
    struct ar_object object;
    uint32_t key;         /* the one it was last bound with */
    struct ar_mr *region; /* NULL while unbound */
};

enum {
    AR_ACCESS_REMOTE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    AR_ACCESS_NEEDING_LOCAL_WRITE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* Under the key lock: the key's region, or the one that its window is bound to; or NULL. */
static inline struct ar_mr *ar_region_of_key(uint32_t key)
{
    struct ar_key_holder *holder = ar_key_owner(key);

    if (holder && holder->is_window)
        return ar_container_of(holder, struct ar_mw, holder)->region;
    return holder ? ar_container_of(holder, struct ar_mr, holder) : NULL;
}

/* mr.c */
struct ibv_mr *ar_alloc_null_mr(struct ibv_pd *pd);
struct ibv_mr *ar_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
                            unsigned int access);
int ar_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                 struct ibv_sge *list, uint32_t count);

/* dm.c */
struct ibv_dm *ar_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int ar_free_dm(struct ibv_dm *dm);

/* mw.c */
struct ibv_mw *ar_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int ar_dealloc_mw(struct ibv_mw *mw);
/* These two run inside the QP's engine, and explain why they return false. */
bool ar_mw_bind(const struct ar_qp *qp, const struct ar_bind *bind, uint32_t new_key);
bool ar_mw_invalidate(const struct ar_qp *qp, uint32_t key, bool remotely);
