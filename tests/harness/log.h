/* What the device writes to standard error. */
#pragma once

/* Keeps it from now on. A failure of the case prints what was kept. */
void start_listening(void);
/* Returns what was kept, which stays valid until the next call. */
const char *stop_listening(void);
