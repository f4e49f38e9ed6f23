/*
 * An adapter reads a datagram within microseconds of its posting, and programs come to rely on it:
 * UCX reuses the buffer of one that it no longer cares about. First contact with a process can take
 * milliseconds, so the datagrams that wait for it are copied meanwhile.
 */
#pragma once

#include "core/queue/qp.h"

/* Copies the data of every request that is posted but not yet sent. */
void ar_copies_take(struct ar_list *copies, const struct ar_qp *qp);
/* The copy of the request at sq.next, or NULL. Frees those of earlier requests. */
char *ar_copies_find(struct ar_list *copies, const struct ar_qp *qp);
/* The list is unusable afterwards. */
void ar_copies_free(struct ar_list *copies);
