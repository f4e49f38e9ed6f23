/*
 * A process whose main thread calls pthread_exit ends with its last thread. Ours must not count:
 * it would keep the process alive for ever, with every signal blocked.
 */
#pragma once

/* Called by the thread that starts the progress thread. While that one lives, this costs nothing.
 */
void ar_last_thread_watch(void);
