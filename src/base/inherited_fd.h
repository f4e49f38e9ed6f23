/*
 * Descriptors that `anyrdma run` hands down to every process of a run, so that even one that has
 * changed its user can report. A variable lists them, and the hooks of close pass over them. The
 * program may still put another file at such a number, so each use checks which file is there.
 */
#pragma once

#include "base/value.h"

#define AR_INHERITED_VARIABLE "ANYRDMA_INHERITED"

enum ar_inherited {
    AR_INHERITED_LOG,
    AR_INHERITED_LEDGER,       /* probe/ledger.h */
    AR_INHERITED_CENSUS,       /* probe/census.h */
    AR_INHERITED_OUTER_LEDGER, /* of the outermost run, if another was started inside it */
    AR_INHERITED_COUNT,
};

/* Reads the variable, unless it has. The first call comes while libraries are being loaded. */
void ar_inherited_fds_read(void);
/* The value for the variable. */
struct ar_phrase ar_inherited_fds_describe(void);

/* Takes over a regular file, in place of any earlier one. False and errno if it cannot. */
bool ar_inherited_fd_keep(enum ar_inherited which, int fd, bool survives_exec);

/* These two are safe in a signal handler, keep errno, and return -1 if there is none. */
int ar_inherited_fd(enum ar_inherited which);
/* The lowest from `first` to `last`. */
int ar_inherited_fd_find(unsigned int first, unsigned int last);
