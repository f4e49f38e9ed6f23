#include "core/process/last_thread.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/maps.h"
#include "core/process/progress.h"

#define FIRST_PAUSE_NS AR_MS
#define LONGEST_PAUSE_NS AR_SECOND

static pthread_key_t starter;
static bool has_key;

static bool note_if_ended(char *line, void *has_ended)
{
    const char *name_end = strrchr(line, ')');

    *(bool *)has_ended = name_end && strncmp(name_end, ") Z", 3) == 0;
    return true;
}

/* An ended main thread stays in the count, as a zombie, so two means only ours is left. */
static bool is_last_thread(void)
{
    bool main_has_ended = false;

    ar_lines_walk("/proc/self/stat", note_if_ended, &main_has_ended);
    return main_has_ended && ar_status_field("Threads") == 2;
}

/* Exits as libc would. On a new thread, since exit handlers may need the progress thread. */
static void *exit_for_program(void *unused)
{
    sigset_t none;

    (void)unused;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    exit(EXIT_SUCCESS);
}

static void check_last_thread(struct ar_task *task)
{
    pthread_t thread;

    if (is_last_thread() && pthread_create(&thread, NULL, exit_for_program, NULL) == 0)
        return;
    ar_process.last_thread_pause_ns = ar_min(2 * ar_process.last_thread_pause_ns, LONGEST_PAUSE_NS);
    ar_task_schedule(task, ar_now_ns() + ar_process.last_thread_pause_ns);
}

static void starter_ends(void *unused)
{
    (void)unused;
    ar_process.last_thread_check.run = check_last_thread;
    ar_process.last_thread_pause_ns = FIRST_PAUSE_NS;
    /* A forked child inherits the key, but not the thread. */
    if (ar_process.progress.running)
        ar_task_schedule(&ar_process.last_thread_check, 0);
}

void ar_last_thread_watch(void)
{
    has_key = has_key || pthread_key_create(&starter, starter_ends) == 0;
    if (has_key)
        pthread_setspecific(starter, &starter);
}
