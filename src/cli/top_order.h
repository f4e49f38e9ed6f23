/* The orders in which `anyrdma top` can show processes, and the QPs of each. */
#pragma once

#include <jansson.h>

enum ar_top_order {
    AR_BY_PID,
    AR_BY_NAME,
    AR_BY_SENT,
    AR_BY_RECEIVED,
    AR_BY_SERVED,
    AR_ORDER_COUNT,
};

/* A sorted copy of the report. The busiest come first, and equals stay as they were. */
json_t *ar_top_sort(const json_t *report, enum ar_top_order order);
