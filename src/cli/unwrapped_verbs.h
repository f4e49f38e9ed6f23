/* Comparing the installed libibverbs with the wrappers of the preloaded library. */
#pragma once

/* The names of the verbs that lack a wrapper, in one line to be freed. NULL if it cannot tell. */
char *ar_unwrapped_verbs(void);
