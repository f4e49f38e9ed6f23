/* What the user sees: a header and a table as results come in, or one JSON object at the end. */
#pragma once

#include "perf/session.h"

void ar_report_begin(struct ar_session *session);
void ar_report_add(struct ar_session *session, json_t *result);
void ar_report_finish(struct ar_session *session);

/* A line that rewrites itself, on standard error and only if that is a terminal. */
void ar_report_progress(struct ar_session *session, uint32_t size, uint64_t messages, double done);
