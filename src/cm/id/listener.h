/* Listening: from a request that arrives to the event that offers its new id to the program. */
#pragma once

#include "cm/id/cma.h"

int ar_cm_id_listen(struct ar_cm_id *id, uint32_t backlog);
/* The ib_cm's request handler, as cma_ib_req_handler(). */
void ar_cm_request_arrived(void *context, const struct ar_cm_path *path,
                           const struct ar_cm_message *request);
/* The program took a request's event. */
void ar_cm_request_taken(const struct ar_cm_event *event);
