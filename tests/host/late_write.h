/* Requests that come after their memory has gone, for programs that have no test harness. */
#pragma once

/* Each exits with a message unless the requests end in the right errors. */
void write_to_protected_memory(void);
void write_to_replaced_memory(void);
