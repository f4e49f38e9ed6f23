/* Gives a forked child a private copy of pages that are shared only for the device's sake. */
#pragma once

#include "base/compiler.h"

/* Before the first fork that may need one. */
void ar_fork_copy_start(void);

/* From a fork hook's `prepare`. Without memory for the copy, the child lacks the pages. */
void ar_fork_copy_take(uintptr_t start, size_t length, int protection);
