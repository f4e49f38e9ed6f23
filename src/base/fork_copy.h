/* Gives a forked child a private copy of pages that are shared only for the device's sake. */
#pragma once

#include "base/compiler.h"

/* Before the fork. Without memory for the copy, the child lacks the pages. */
void ar_fork_copy_take(uintptr_t start, size_t length, int protection);

/* After it: the child moves the copies into place, and the parent drops them. */
void ar_fork_copy_finish(bool in_child);
