/* The objects that a program never destroys. */
#pragma once

#include <infiniband/verbs.h>

#include "probe/census.h"

void ar_strict_report_leaks_at_close(struct ibv_context *context);
void ar_strict_report_leaks_at_exit(void);

/* These add to `left`, whatever the options are. */
void ar_leaks_count_at_close(struct ibv_context *context, struct ar_leftovers *left);
void ar_leaks_count_at_exit(struct ar_leftovers *left);
