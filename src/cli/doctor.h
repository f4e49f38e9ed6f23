/* The parts of `anyrdma doctor`. */
#pragma once

#include "base/compiler.h"

enum ar_verdict_level {
    AR_DOCTOR_OK,
    AR_DOCTOR_LIMIT,   /* the device works, but not at its best */
    AR_DOCTOR_FAILURE, /* the exit status becomes 1 */
};

/* Prints one finding. `remedy` is NULL for one that is fine. */
AR_PRINTF(3, 4)
void ar_doctor_say(enum ar_verdict_level level, const char *remedy, const char *format, ...);

void ar_doctor_test_device(void);
void ar_doctor_examine_host(void);
void ar_doctor_examine_program(const char *name);
