/* dlsym and dlvsym, for programs that open a verbs library themselves and would miss wrappers. */
#pragma once

/* The system's own function, or NULL if its library is not loaded or has none. */
void *ar_wrapper_find_real(const char *name);
