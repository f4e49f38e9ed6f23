/*
 * Event channels. The program holds the read end of a pipe with one byte in it for each queued
 * event, so that blocking, signals, poll and dup behave as on a device. We hold the write end,
 * which shows an error once the program has closed the channel.
 */
#pragma once

#include <rdma/rdma_user_cm.h>

#include "cm/table.h"
#include "core/progress.h"

struct ar_cm_id;
struct ar_cm_group;

/* The values of enum rdma_cm_event_type, whose header cannot stand beside the kernel's. */
enum ar_cm_event_type {
    AR_CM_EVENT_ADDR_RESOLVED = 0,
    AR_CM_EVENT_ADDR_ERROR = 1,
    AR_CM_EVENT_ROUTE_RESOLVED = 2,
    AR_CM_EVENT_CONNECT_REQUEST = 4,
    AR_CM_EVENT_CONNECT_RESPONSE = 5,
    AR_CM_EVENT_UNREACHABLE = 7,
    AR_CM_EVENT_REJECTED = 8,
    AR_CM_EVENT_ESTABLISHED = 9,
    AR_CM_EVENT_DISCONNECTED = 10,
    AR_CM_EVENT_DEVICE_REMOVAL = 11,
    AR_CM_EVENT_MULTICAST_JOIN = 12,
    AR_CM_EVENT_TIMEWAIT_EXIT = 15,
    AR_CM_EVENT_USER = 18,
    AR_CM_EVENT_INTERNAL = 19,
};

struct ar_cm_event {
    struct ar_list node;
    struct ar_cm_id *id;       /* whose event it is: for a request, the listener */
    struct ar_cm_id *new_id;   /* of a request */
    struct ar_cm_group *group; /* of a join */
    struct rdma_ucm_event_resp response;
};

struct ar_cm_channel {
    struct ar_watch watch; /* its fd is -1 once the channel is closed, or in a forked child */
    struct ar_task release;
    struct ar_cm_entry by_pipe;
    struct ar_list node;
    struct ar_list ids;
    struct ar_list events;
    uint32_t event_count;
    uint32_t tokens; /* bytes in the pipe, or read by a thread that has yet to take its event */
};

/* What identifies the pipe behind a descriptor, or 0 if it is none. Needs no lock. */
uint64_t ar_cm_pipe_key(int fd);

/* Returns 0 or an errno value. */
int ar_cm_channel_create(int flags, int *fd);
struct ar_cm_channel *ar_cm_channel_find(uint64_t pipe_key);

static inline bool ar_cm_channel_inherited(const struct ar_cm_channel *channel)
{
    return channel->watch.fd < 0;
}

/* Takes over the event. */
void ar_cm_channel_push(struct ar_cm_channel *channel, struct ar_cm_event *event);

/* After the caller read a byte from the pipe. NULL if that byte's event has been withdrawn. */
struct ar_cm_event *ar_cm_channel_pop(struct ar_cm_channel *channel);

/* Moves an id's events to a list, in order: only those of `group`, unless that is NULL. */
void ar_cm_channel_withdraw(struct ar_cm_channel *channel, const struct ar_cm_id *id,
                            const struct ar_cm_group *group, struct ar_list *events);

/* Destroys the channels that were closed, without waiting for the progress thread to notice. */
void ar_cm_channels_reap(void);
void ar_cm_channels_forget(void);
