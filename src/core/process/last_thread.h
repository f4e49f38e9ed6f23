/*
 * A process whose main thread calls pthread_exit ends with its last thread. Ours must not count:
 * it would keep the process alive for ever, with every signal blocked.
 */
#pragma once

/* Call on the thread that starts the progress thread. Checks begin when that caller ends. */
void ar_last_thread_watch(void);
