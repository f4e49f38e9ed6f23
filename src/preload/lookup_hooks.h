/* dlsym and dlvsym, for programs that open libibverbs themselves and would miss the wrappers. */
#pragma once

/* The system's own function, or NULL if its libibverbs is not loaded or has none. */
void *ar_wrapper_find_real(const char *name);
