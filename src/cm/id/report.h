/* Tells the program what became of a connection: by an event, and by a line if it failed. */
#pragma once

#include "cm/id/cma.h"

/* The ib_cm's event handler, as cma_ib_handler(): turns a step's outcome into an event of an id. */
void ar_cm_id_report(void *owner, const struct ar_cm_step *step, const struct ar_cm_message *cause);
/* Fills in an event's parameters from a message, without the first `skip` private bytes. */
void ar_cm_event_describe(struct ar_cm_event *event, const struct ar_cm_message *message,
                          size_t skip);
