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

/* Entries come in order of pid, and those of one process are put in order of name. */
static size_t place_of(const json_t *list, const json_t *entry)
{
    const char *name = json_string_value(json_object_get(entry, "device")) ?: "";
    size_t place = json_array_size(list);

    for (; place; place--) {
        const json_t *before = json_array_get(list, place - 1);

        if (!json_equal(json_object_get(before, "pid"), json_object_get(entry, "pid")) ||
            strverscmp(json_string_value(json_object_get(before, "device")) ?: "", name) <= 0)
            break;
    }
    return place;
}

/* False if the process does not answer. */
static bool add_device(json_t *list, struct ar_target_process *process)
{
    const struct ar_process_reply reply = ar_process_ask(process, AR_CONTROL_STAT);

    if (reply.error == ESRCH || reply.error == EACCES)
        return true;
    json_t *entry = json_pack("{si so}", "pid", process->pid, "command", command_of(process->pid));
    FILE *file = reply.fd < 0 ? NULL : fdopen(reply.fd, "r");
    if (*process->host.text)
        json_object_set_new(entry, "host", json_string(process->host.text));
    if (json_object_update_new(entry, file ? json_loadf(file, 0, NULL) : NULL))
        json_object_set_new(entry, "error",
                            json_string(reply.error ? reply.text : "its answer makes no sense"));
    /* Better its number in its own PID namespace than none. */
    if (!process->pid && json_object_get(entry, "own_pid"))
        json_object_set(entry, "pid", json_object_get(entry, "own_pid"));
    json_object_del(entry, "own_pid");
    if (file)
        fclose(file);
    json_array_insert_new(list, place_of(list, entry), entry);
    return reply.error != ETIMEDOUT;
}

json_t *ar_process_stats_collect(pid_t only)
{
    struct ar_target_process *processes;
    const size_t count = ar_processes_find(&processes);
    json_t *list = json_array();
    pid_t silent = -1;

    for (struct ar_target_process *process = processes; process < processes + count; process++)
        if ((!only || process->pid == only) && process->pid != silent && !add_device(list, process))
            silent = process->pid ?: -1;
    free(processes);
    return json_pack("{sI so}", "time_ns", (json_int_t)ar_now_ns(), "processes", list);
}
