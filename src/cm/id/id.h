/*
 * The life of an rdma_cm id up to its connection: creation, binding, resolution, multicast and
 * destruction. Functions of cm/id that answer a command return 0 or the errno value that Linux
 * would.
 */
#pragma once

#include "cm/id/cma.h"

/* The program is closing these descriptors. A channel that it leaves none for loses its ids. */
void ar_cma_close(struct ar_cma *cma, unsigned int first, unsigned int last);

/* These raise DEVICE_REMOVAL: for every listener, and for every id on the device. */
void ar_cma_lose_host(struct ar_cma *cma);
void ar_cma_remove_device(struct ar_cma *cma, const struct ar_device *device);

/* NULL and errno on failure. */
struct ar_cm_id *ar_cm_id_create(struct ar_cma *cma, uint16_t space, enum ibv_qp_type qp_type);
/* `channel` may be NULL. */
struct ar_cm_id *ar_cm_id_find(const struct ar_cm_event_channel *channel, uint32_t handle);
/* Gives the id to a channel, along with any events that it has on another. */
void ar_cm_id_move(struct ar_cm_id *id, struct ar_cm_event_channel *channel);
void ar_cm_id_destroy(struct ar_cm_id *id);
/* Explains that a call does not fit the id's state, and returns EINVAL. */
int ar_cm_id_refuse(const struct ar_cm_id *id, const char *call);

int ar_cm_id_bind(struct ar_cm_id *id, const struct ar_cm_address *address);
/* Takes or changes the claim on the id's source address. */
int ar_cm_id_claim_port(struct ar_cm_id *id, enum ar_cm_use use);
/* `source` may be NULL. */
int ar_cm_id_resolve_address(struct ar_cm_id *id, const struct ar_cm_address *source,
                             const struct ar_cm_address *destination);
int ar_cm_id_resolve_route(struct ar_cm_id *id);

/* Joining only tells the program how to address the group. librdmacm attaches the QP itself. */
int ar_cm_group_join(struct ar_cm_id *id, const struct ar_cm_address *address, uint64_t uid,
                     uint32_t *handle);
struct ar_cm_group *ar_cm_group_find(const struct ar_cm_event_channel *channel, uint32_t handle);
void ar_cm_group_leave(struct ar_cm_group *group);
