#include "cli/inject.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/value.h"
#include "cli/cli.h"
#include "cli/processes.h"
#include "probe/control_protocol.h"
#include "probe/fault_spec.h"

static const char usage[] =
    "Usage: anyrdma inject PID SPEC...\n"
    "\n"
    "Give faults to a running process of yours, as 'anyrdma run --fault' does. A SPEC\n"
    "is NAME[:SETTING=VALUE]..., such as send:nth=100:status=RETRY_EXC_ERR.\n"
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
    "  required         Exit with status 86, not 0, if it never strikes\n"
    "  after=TIME       Start after a time, such as 500ms\n"
    "  qp=NUMBER        Count only the requests of one QP\n"
    "  device=NAME      Count and strike only on one device\n"
    "  peer=ADDRESS     Only what is for this address, or for the device of this name\n";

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

    struct ar_target_process process = ar_process_get(pid);
    const struct ar_process_reply reply = ar_process_ask(&process, request);
    free(request);
    /* A fault can end the process sooner than it answers. */
    if (reply.error && !(reply.error == ESRCH && reply.was_read))
        ar_cli_fail(EXIT_FAILURE, "process %d: %s", pid, reply.text);
    return EXIT_SUCCESS;
}
