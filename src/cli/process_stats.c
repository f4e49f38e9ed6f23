#include "cli/process_stats.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "probe/control_protocol.h"

/* A process can put any byte in its name, so those that could upset a terminal become ?. */
static json_t *command_of(pid_t pid)
{
    char *path = ar_cli_format("/proc/%d/comm", pid);
    FILE *file = fopen(path, "re");
    char name[32] = "";
    const size_t length = file ? fread(name, 1, sizeof(name) - 1, file) : 0;

    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < ' ' || (unsigned char)name[i] >= 0x7f)
            name[i] = i + 1 == length ? '\0' : '?';
    if (file)
        fclose(file);
    free(path);
    return json_string(name);
}

static void add_process(json_t *list, struct ar_target_process *process)
{
    const struct ar_process_reply reply = ar_process_ask(process, AR_CONTROL_STAT);

    if (reply.error == ESRCH || reply.error == EACCES)
        return;
    json_t *entry = json_pack("{si so}", "pid", process->pid, "command", command_of(process->pid));
    FILE *file = reply.fd < 0 ? NULL : fdopen(reply.fd, "r");
    if (json_object_update_new(entry, file ? json_loadf(file, 0, NULL) : NULL))
        json_object_set_new(entry, "error",
                            json_string(reply.error ? reply.text : "its answer makes no sense"));
    /* Better its number in its own PID namespace than none. */
    if (!process->pid && json_object_get(entry, "own_pid"))
        json_object_set(entry, "pid", json_object_get(entry, "own_pid"));
    json_object_del(entry, "own_pid");
    if (file)
        fclose(file);
    json_array_append_new(list, entry);
}

json_t *ar_process_stats_collect(struct ar_target_process *only)
{
    struct ar_target_process *processes = only;
    const size_t count = only ? 1 : ar_processes_find(&processes);
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        add_process(list, &processes[i]);
    if (!only)
        free(processes);
    return json_pack("{sI so}", "time_ns", (json_int_t)ar_now_ns(), "processes", list);
}
