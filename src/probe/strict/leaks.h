/* The objects that a program never destroys. */
#pragma once

#include <infiniband/verbs.h>

void ar_strict_report_leaks_at_close(struct ibv_context *context);
void ar_strict_report_leaks_at_exit(void);
