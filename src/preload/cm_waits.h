/* Explains why a call of librdmacm hangs: it waits, inside itself, for events to be acknowledged.
 */
#pragma once

/* This thread has run a command of librdmacm's. If that was in such a call, its wait comes next. */
void ar_cm_wait_may_begin(void);
