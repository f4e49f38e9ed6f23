#include "cli/inject.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/value.h"
#include "cli/cli.h"
#include "cli/process_call.h"
#include "cli/stopped.h"
#include "probe/control_protocol.h"
#include "probe/fault_spec.h"

static const char usage[] =
    "Usage: anyrdma inject PID SPEC...\n"
    "\n"
    "Give faults to a running process of yours, as 'anyrdma run --fault' does. A SPEC\n"
    "is NAME[:SETTING=VALUE]..., such as send:nth=100:status=RETRY_EXC_ERR.\n"
    "With exit status 0 all of them take effect, and with any other none does.\n"
    "\n"
    "Faults:\n"
    "  VERB             The call fails with errno=NAME. VERB is, for example, reg_mr,\n"
    "                   create_qp, modify_qp, post_send or poll_cq\n"
    "  request          A send request completes with status=NAME; so do send, write,\n"
    "                   read and atomic, which count only their kind\n"
    "  delay            A request, and so its completion, is late by time=TIME\n"
    "  drop             A packet is lost; duplicate and reorder work likewise\n"
    "  port_down        The port goes down, for time=TIME or until port_up\n"
    "  qp_fatal         QPs go to the error state, with an event\n"
    "  device_fatal     The device is unplugged, with events\n"
    "  connect_reject   An rdma_cm connection is rejected\n"
    "  connect_timeout  An rdma_cm connection gets no answer, for time=TIME\n"
    "  clear            Remove the faults that the process has\n"
    "\n"
    "Settings:\n"
    "  nth=N            Strike at the Nth occasion; without this or the next two, at each\n"
    "  every=N          Strike at every Nth\n"
    "  chance=P         Strike by chance, such as 1%; seed=N picks another sequence\n"
    "  count=N          Strike at most N times\n"
    "  once             Strike only once in all processes of the run\n"
    "  site=FILE+OFFSET Only the calls of a verb from one place; see 'anyrdma sweep'\n"
    "  arg=WORD         Only in a process whose command line has this word\n"
    "  required         Exit with status 86, not 0, if it never strikes\n"
    "  after=TIME       Start after a time, such as 500ms\n"
    "  qp=NUMBER        Count only the requests of one QP\n"
    "  device=NAME      Count and strike only on one device\n"
    "  peer=ADDRESS     Only what is for this address, or for the device of this name\n";

/* To die of one of these would be to fail, when the faults may have been taken. */
static int catch_interruptions(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ar_countof(numbers); i++)
        sigaddset(&signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

/* Waits a little for the socket. False once there is no more patience. */
static bool wait_for(int socket, int interruptions, uint64_t deadline_ns)
{
    struct pollfd fds[] = {{.fd = socket, .events = POLLIN},
                           {.fd = interruptions, .events = POLLIN}};

    poll(fds, ar_countof(fds), AR_CALL_SLICE_MS);
    return !fds[1].revents && ar_now_ns() < deadline_ns;
}

static void offer(struct ar_process_call *call, const struct ar_target_process *process,
                  const char *request, int interruptions)
{
    const uint64_t deadline_ns = ar_deadline_ns(AR_CALL_PATIENCE_MS);

    ar_process_call_begin(call, process, request, strlen(request));
    while (call->result == AR_CALL_PENDING)
        ar_process_call_look(call, !wait_for(call->socket, interruptions, deadline_ns));

    /* The outcome is settled. The next command should also find the faults in force. */
    const uint64_t hang_up_ns = ar_deadline_ns(AR_CALL_PATIENCE_MS);
    while (call->result == AR_CALL_DONE && wait_for(call->socket, interruptions, hang_up_ns) &&
           !poll(&(struct pollfd){.fd = call->socket, .events = POLLIN}, 1, 0) &&
           !ar_process_is_stopped(process->pid))
        continue;
    ar_process_call_end(call);
}

static void deliver(pid_t pid, const char *request)
{
    struct ar_target_process *processes;
    struct ar_process_call call = {.result = AR_CALL_GONE, .problem = "it has ended"};
    const size_t count = ar_processes_find(&processes);
    const int interruptions = catch_interruptions();

    /* Any of its devices takes the faults for all. */
    for (size_t i = 0; i < count && call.result == AR_CALL_GONE; i++)
        if (processes[i].pid == pid)
            offer(&call, &processes[i], request, interruptions);
    free(processes);
    if (call.result != AR_CALL_DONE)
        ar_cli_fail(EXIT_FAILURE, "process %d: %s; nothing was injected", pid, call.problem);
}

int ar_cli_inject(int argc, char **argv)
{
    struct ar_fault_list list;

    if (ar_cli_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return ar_cli_finish_output();
    }
    if (argc < 3)
        ar_cli_fail(AR_EXIT_USAGE,
                    "expected a process id and a fault; see 'anyrdma inject --help'");

    const pid_t pid = ar_process_parse_id(argv[1]);
    char *request = ar_cli_format(AR_CONTROL_INJECT "%s", argv[2]);
    for (int i = 3; i < argc; i++) {
        char *longer = ar_cli_format("%s" AR_OPTION_SEPARATOR "%s", request, argv[i]);

        free(request);
        request = longer;
    }
    if (!ar_fault_list_parse(request + strlen(AR_CONTROL_INJECT), NULL, &list))
        ar_cli_fail(AR_EXIT_USAGE, "%s", list.problem);

    ar_process_require(pid);
    deliver(pid, request);
    free(request);
    return EXIT_SUCCESS;
}
