/* A process's part in the census of a sweep. Outside a sweep, none of these does anything. */
#pragma once

#include "core/device/device.h"
#include "probe/census.h"
#include "probe/ledger.h"

/* Once for each device, before it starts. */
void ar_participant_init(struct ar_device *device);

/* When the process starts its first device, also after a fork. True if sightings are wanted. */
bool ar_participant_join(void);

/* The calling thread has an occasion for a fault. */
void ar_participant_sight(enum ar_fault_kind kind);

/* A request for a connection has arrived. */
void ar_participant_note_request(void);
void ar_participant_note_strike(const struct ar_tally *tally, enum ar_fault_kind kind);
void ar_participant_note_exit(int status);
