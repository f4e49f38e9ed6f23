/*
 * Event channels. The program holds the read end of a pipe with one byte in it for each queued
 * event, so that blocking, signals, poll and dup behave as on a device. We hold the write end,
 * which shows an error once the program has closed the channel.
 */
#pragma once

#include "cm/id/cma.h"

/* What identifies the pipe behind a descriptor, or 0 if it is none. Needs no lock. */
uint64_t ar_cm_pipe_key(int fd);

/* Puts the read end in `fd`. The context of `closed` is the channel. Else NULL and errno. */
struct ar_cm_event_channel *ar_cm_event_channel_create(struct ar_cma *cma, int flags,
                                                       ar_cm_fd_handler *closed, int *fd);
struct ar_cm_event_channel *ar_cm_event_channel_find(struct ar_cma *cma, uint64_t pipe_key);

/* An event of the id that is not queued yet, or NULL with an explanation. */
struct ar_cm_event *ar_cm_event_create(struct ar_cm_id *id, enum ar_cm_event_type type, int status);

/* Takes over the event. */
void ar_cm_event_channel_push(struct ar_cm_event_channel *channel, struct ar_cm_event *event);

/* After the caller read a byte from the pipe. NULL if that byte's event has been withdrawn. */
struct ar_cm_event *ar_cm_event_channel_pop(struct ar_cm_event_channel *channel);

/* Moves an id's events to a list, in order: only those of `group`, unless that is NULL. */
void ar_cm_event_channel_withdraw(struct ar_cm_event_channel *channel, const struct ar_cm_id *id,
                                  const struct ar_cm_group *group, struct ar_list *events);
