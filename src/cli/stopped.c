#include "cli/stopped.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

struct text {
    char bytes[4096];
};

/* Empty if it cannot be read. Frees the path. */
static struct text read_file(char *path)
{
    FILE *file = fopen(path, "re");
    struct text text = {""};

    if (file) {
        text.bytes[fread(text.bytes, 1, sizeof(text.bytes) - 1, file)] = '\0';
        fclose(file);
    }
    free(path);
    return text;
}

static char state_of(pid_t pid, const char *thread)
{
    const struct text stat = read_file(ar_cli_format("/proc/%d/task/%s/stat", pid, thread));
    const char *name_end = strrchr(stat.bytes, ')');

    return name_end && name_end[1] ? name_end[2] : 'X';
}

/* A tracer stops single threads all the time, so one that is not stopped may yet answer. */
static bool are_all_threads_stopped(pid_t pid)
{
    char *path = ar_cli_format("/proc/%d/task", pid);
    DIR *threads = opendir(path);
    bool stopped = false;

    free(path);
    if (!threads)
        return false;
    for (const struct dirent *thread; (thread = readdir(threads));) {
        if (*thread->d_name == '.')
            continue;

        const char state = state_of(pid, thread->d_name);
        if (state == 'Z' || state == 'X')
            continue;
        if (!(stopped = state == 'T' || state == 't'))
            break;
    }
    closedir(threads);
    return stopped;
}

/* A frozen thread only seems to sleep. Its cgroup knows, in either version. */
static bool is_frozen(pid_t pid)
{
    static const struct {
        const char *controller, *mount, *file, *sign;
    } freezers[] = {{"::", "", "cgroup.events", "frozen 1"},
                    {"::", "/unified", "cgroup.events", "frozen 1"},
                    {":freezer:", "/freezer", "freezer.state", "FROZEN"}};
    const struct text groups = read_file(ar_cli_format("/proc/%d/cgroup", pid));

    for (size_t i = 0; i < ar_countof(freezers); i++) {
        const char *group = strstr(groups.bytes, freezers[i].controller);

        if (!group)
            continue;
        group += strlen(freezers[i].controller);

        const struct text state =
            read_file(ar_cli_format("/sys/fs/cgroup%s%.*s/%s", freezers[i].mount,
                                    (int)strcspn(group, "\n"), group, freezers[i].file));
        if (strstr(state.bytes, freezers[i].sign))
            return true;
    }
    return false;
}

bool ar_process_is_stopped(pid_t pid)
{
    return pid && (are_all_threads_stopped(pid) || is_frozen(pid));
}
