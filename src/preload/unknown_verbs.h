/* Refusing the verbs of a later libibverbs, which have no wrapper. */
#pragma once

/* For the `priv` of a context: the table through which libibverbs calls a provider. */
void *ar_unknown_verbs(void);
