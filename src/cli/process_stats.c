#include "cli/process_stats.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "cli/printable.h"
#include "cli/process_call.h"
#include "cli/process_stats_fields.h"
#include "probe/control_protocol.h"

struct subject {
    struct ar_target_process *process;
    enum {
        UNWANTED,
        WANTED,
        ASKED
    } stage;
    struct ar_process_call call;
    json_t *entry; /* NULL unless there is something to show */
};

struct survey {
    const struct ar_stats_query *query;
    struct subject *subjects;
    struct pollfd *sockets;
    size_t count;
};

#define for_each_subject(each, survey)                 \
    for (struct subject * (each) = (survey)->subjects; \
         (each) < (survey)->subjects + (survey)->count; (each)++)

static json_t *command_of(pid_t pid)
{
    char *path = ar_cli_format("/proc/%d/comm", pid);
    FILE *file = fopen(path, "re");
    char name[64] = "";
    const size_t length = file ? fread(name, 1, sizeof(name) - 1, file) : 0;

    name[length ? length - 1 : 0] = '\0'; /* the end of the line */
    if (file)
        fclose(file);
    free(path);
    return json_string(ar_make_printable(name));
}

static json_t *read_reply(struct ar_process_call *call)
{
    FILE *file = call->attached < 0 ? NULL : fdopen(call->attached, "r");

    if (!file)
        return NULL;

    json_t *reply = json_loadf(file, 0, NULL);
    fclose(file);
    call->attached = -1;
    return reply;
}

static json_t *make_entry(struct ar_target_process *process, struct ar_process_call *call)
{
    if (call->result == AR_CALL_GONE || call->result == AR_CALL_FOREIGN)
        return NULL;

    json_t *entry =
        json_pack("{si so sb s[i]}", "pid", process->pid, "command", command_of(process->pid),
                  "stopped", call->result == AR_CALL_STOPPED, "own_blocks", (int)process->block);
    if (*process->host.text)
        json_object_set_new(entry, "host", json_string(ar_make_printable(process->host.text)));
    if (json_object_update_new(entry, read_reply(call)))
        json_object_set_new(entry, "error",
                            json_string(call->result == AR_CALL_DONE
                                            ? "its answer makes no sense"
                                            : ar_make_printable(call->problem)));
    /* Better its number in its own PID namespace than none. */
    if (!process->pid && json_object_get(entry, "own_pid"))
        json_object_set(entry, "pid", json_object_get(entry, "own_pid"));
    return entry;
}

/* False if none is pending. */
static bool wait_for_any(const struct survey *survey)
{
    nfds_t count = 0;

    for_each_subject(each, survey)
        if (each->stage == WANTED && each->call.result == AR_CALL_PENDING)
            survey->sockets[count++] = (struct pollfd){.fd = each->call.socket, .events = POLLIN};
    if (count)
        poll(survey->sockets, count, AR_CALL_SLICE_MS);
    return count;
}

/* All at once, so that those that are silent take the time of one. */
static void ask_wanted(const struct survey *survey)
{
    const struct ar_stats_query *query = survey->query;

    for_each_subject(each, survey) {
        const bool lists =
            query->lists_regions && (!query->only || each->process->pid == query->only);

        if (each->stage == WANTED)
            ar_process_call_begin(&each->call, each->process, AR_CONTROL_BRIEF_STAT,
                                  lists ? strlen(AR_CONTROL_STAT) : sizeof(AR_CONTROL_BRIEF_STAT));
    }

    const uint64_t deadline_ns = ar_deadline_ns(query->patience_ms);
    while (wait_for_any(survey)) {
        const bool is_late = ar_now_ns() >= deadline_ns;

        for_each_subject(each, survey)
            if (each->stage == WANTED)
                ar_process_call_look(&each->call, is_late);
        if (query->while_waiting)
            query->while_waiting();
    }
    for_each_subject(each, survey) {
        if (each->stage != WANTED)
            continue;
        each->stage = ASKED;
        each->entry = make_entry(each->process, &each->call);
        ar_process_call_end(&each->call);
    }
}

/* The pid 0 stands for all that we cannot tell apart. */
static void want_process(const struct survey *survey, pid_t pid)
{
    for_each_subject(each, survey)
        if (each->process->pid == pid && each->stage == UNWANTED)
            each->stage = WANTED;
}

/* A QP's number names its block. */
static void want_peers(const struct survey *survey)
{
    bool has_peer[AR_BLOCK_COUNT] = {false};

    for_each_subject(each, survey)
        ar_field_for_each(qp, each->entry, "qps")
            has_peer[ar_number_block((uint32_t)ar_field_number_in(qp, "peer", "number"))] = true;
    for_each_subject(each, survey)
        if (has_peer[each->process->block])
            want_process(survey, each->process->pid);
}

/* Entries come in order of pid, and those of one process are put in order of name. */
static size_t place_of(const json_t *list, const json_t *entry)
{
    size_t place = json_array_size(list);

    for (; place; place--) {
        const json_t *before = json_array_get(list, place - 1);

        if (!ar_field_is_same(before, entry, "pid") ||
            strverscmp(ar_field_text(before, "device"), ar_field_text(entry, "device")) <= 0)
            break;
    }
    return place;
}

/* Takes the entry. A process that does not answer has one, however many sockets it has. */
static void add_entry(json_t *list, json_t *entry)
{
    const size_t place = place_of(list, entry);
    json_t *before = place ? json_array_get(list, place - 1) : NULL;

    if (ar_field_number(entry, "pid") && ar_field_is_same(before, entry, "pid") &&
        ar_field_is_same(before, entry, "error")) {
        json_array_extend(json_object_get(before, "own_blocks"),
                          json_object_get(entry, "own_blocks"));
        json_decref(entry);
    } else {
        json_array_insert_new(list, place, entry);
    }
}

json_t *ar_process_stats_collect(const struct ar_stats_query *query)
{
    struct ar_target_process *processes;
    const size_t count = ar_processes_find(&processes);
    const uint64_t time_ns = ar_now_ns();
    const struct survey survey = {query, calloc(count + 1, sizeof(*survey.subjects)),
                                  calloc(count + 1, sizeof(*survey.sockets)), count};
    json_t *list = json_array();

    if (!survey.subjects || !survey.sockets)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    ar_cli_raise_file_limit();
    for (size_t i = 0; i < count; i++) {
        survey.subjects[i].process = &processes[i];
        survey.subjects[i].stage =
            !query->only || processes[i].pid == query->only ? WANTED : UNWANTED;
    }
    ask_wanted(&survey);
    want_peers(&survey);
    ask_wanted(&survey);
    for_each_subject(each, &survey) {
        if (!each->entry)
            continue;
        if (query->only && each->process->pid != query->only)
            json_object_set_new(each->entry, "own_is_extra", json_true());
        add_entry(list, each->entry);
    }
    free(survey.sockets);
    free(survey.subjects);
    free(processes);
    return json_pack("{sI so}", "time_ns", (json_int_t)time_ns, "processes", list);
}
