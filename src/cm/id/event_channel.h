/*
 * Event channels. As on Linux, one takes a single descriptor, which is the program's. It is a
 * timerfd: that refuses librdmacm's writes, can be made readable and unreadable at will, and
 * blocks, polls and is interrupted like a device. Its interval, of over a century, is the key by
 * which any duplicate is recognised. The struct comes with the channel's first id.
 */
#pragma once

#include "cm/id/cma.h"

/* The key of the channel behind a descriptor, or 0 if it is none. Needs no lock, and keeps errno.
 */
uint64_t ar_cm_channel_key(int fd);
/* Whether the channel was opened before a fork. Needs no lock. */
bool ar_cm_channel_key_is_inherited(uint64_t key);

/* Returns a new channel's descriptor, or -1 and errno. */
int ar_cm_event_channel_open(struct ar_cma *cma, int flags);
struct ar_cm_event_channel *ar_cm_event_channel_find(struct ar_cma *cma, uint64_t key);
/* NULL without memory. */
struct ar_cm_event_channel *ar_cm_event_channel_create(struct ar_cma *cma, int fd, uint64_t key);
/* It must have no ids. */
void ar_cm_event_channel_destroy(struct ar_cm_event_channel *channel);

/* Goes over to a duplicate that is not among these numbers. False if the program has none. */
bool ar_cm_event_channel_avoid(struct ar_cm_event_channel *channel, unsigned int first,
                               unsigned int last);

/* An event of the id that is not queued yet, or NULL with an explanation. */
struct ar_cm_event *ar_cm_event_create(struct ar_cm_id *id, enum ar_cm_event_type type, int status);

/* Takes over the event. */
void ar_cm_event_channel_push(struct ar_cm_event_channel *channel, struct ar_cm_event *event);

/* NULL if there is none. A thread that has read the descriptor must call this next. */
struct ar_cm_event *ar_cm_event_channel_pop(struct ar_cm_event_channel *channel);

/* Moves an id's events to a list, in order: only those of `group`, unless that is NULL. */
void ar_cm_event_channel_withdraw(struct ar_cm_event_channel *channel, struct ar_cm_id *id,
                                  const struct ar_cm_group *group, struct ar_list *events);
