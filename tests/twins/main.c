/* Usage: twins-test NAME faulty|mended, or --list. Runs a program's client and server. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "peer.h"
#include "twins.h"

enum {
    LIFETIME_SECONDS = 90, /* no process outlives this, wherever it hangs */
};

static const struct program *const topics[] = {
    address_programs, buffer_programs, completion_programs, connection_programs, event_programs,
    field_programs,   grace_programs,  limit_programs,      ordering_programs,   region_programs};

static void play(void (*part)(bool mended), bool mended, int own_socket, int other_socket)
{
    alarm(LIFETIME_SECONDS);
    close(other_socket);
    set_peer(own_socket);
    part(mended);
    meet();
}

static int run(const struct program *program, bool mended)
{
    /* From tests/cluster/on_two_hosts.c. */
    const char *network = getenv("VERBS_TEST_TARGET_NETWORK");
    int sockets[2];
    int status;

    CHECK_OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));

    const pid_t server = fork();
    CHECK(server >= 0);
    if (!server) {
        report_as_process(1, NULL);
        if (network)
            CHECK_OK(setns(open(network, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
        play(program->server, mended, sockets[1], sockets[0]);
        return EXIT_SUCCESS;
    }
    play(program->client, mended, sockets[0], sockets[1]);
    CHECK_EQ(waitpid(server, &status, 0), server);
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const bool lists = argc == 2 && strcmp(argv[1], "--list") == 0;
    const bool mended = argc == 3 && strcmp(argv[2], "mended") == 0;

    EXPECT(lists || mended || (argc == 3 && strcmp(argv[2], "faulty") == 0),
           "usage: twins-test NAME faulty|mended, or --list");
    for (size_t i = 0; i < ar_countof(topics); i++) {
        for (const struct program *program = topics[i]; program->name; program++) {
            if (lists)
                puts(program->name);
            else if (strcmp(program->name, argv[1]) == 0)
                return run(program, mended);
        }
    }
    EXPECT(lists, "there is no program %s", argv[1]);
    return EXIT_SUCCESS;
}
