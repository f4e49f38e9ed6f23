/*
 * Type 2 memory windows, with a cache, because making one is a system call. A bound window opens
 * exactly its bytes, and only to the peer of the QP that bound it.
 */
#pragma once

#include "base/list.h"
#include "kit/common.h"

#define AR_WINDOW_MAX_LENGTH (UINT64_C(1) << 31) /* mlx5 binds no more */

struct ar_window {
    struct ar_list node;
    struct ibv_mw *mw;
    uint32_t rkey; /* for this use */
};

struct ar_windows {
    struct ibv_pd *pd; /* NULL if the device has no windows that isolate */
    struct ar_list idle;
    size_t idle_count;
};

void ar_windows_init(struct ar_windows *windows, struct ibv_pd *pd,
                     const struct ibv_device_attr *limits);
void ar_windows_finish(struct ar_windows *windows);

/* A window that is not bound, with the key for its next bind. NULL if none can be had. */
struct ar_window *ar_windows_get(struct ar_windows *windows);

/* Takes back a window that is not bound. */
void ar_windows_put(struct ar_windows *windows, struct ar_window *window);

/* Closes a window at once, also one whose QP no longer works. */
void ar_window_destroy(struct ar_window *window);
