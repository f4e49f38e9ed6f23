/* Finds out whether replacing a page could cut the kernel off from it. */
#pragma once

#include <stdbool.h>

/*
 * Whether the kernel may hold pages of this process pinned, as it does io_uring's fixed buffers.
 * Some drivers pin without showing it.
 */
bool ar_has_pinned_pages(void);
