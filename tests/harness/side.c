#include "side.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "board.h"
#include "harness.h"

int rank;
static int peer;
static int processes;
static int channels[MAX_PROCESSES];
static _Thread_local int own_channel = -1;

void take_side(int number, int count, int sockets[][2])
{
    rank = number;
    processes = count;
    peer = initiator() ? 1 : 0;
    board->seats[rank].pid = getpid();
    report_as_process(rank, &board->seats[rank].place);
    for (int i = 1; i < count; i++) {
        if (initiator())
            channels[i] = sockets[i][0];
        else
            close(sockets[i][0]);
        if (rank == i)
            channels[0] = sockets[i][1];
        else
            close(sockets[i][1]);
    }
}

void talk_to(int number)
{
    if (initiator())
        peer = number;
}

pid_t peer_pid(void)
{
    AWAIT(board->seats[peer].pid);
    return board->seats[peer].pid;
}

static bool try_exchange(const void *mine, void *theirs, size_t size)
{
    const int channel = own_channel < 0 ? channels[peer] : own_channel;

    if (send(channel, mine, size, MSG_NOSIGNAL) != (ssize_t)size)
        return false;
    for (size_t done = 0; done < size;) {
        const ssize_t count = recv(channel, (char *)theirs + done, size - done, 0);

        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return false;
    }
    return true;
}

void exchange(const void *mine, void *theirs, size_t size)
{
    CHECK(peer < processes);
    if (!try_exchange(mine, theirs, size))
        _exit(EXIT_ABANDONED);
}

uint64_t exchange_number(uint64_t mine)
{
    uint64_t theirs = 0;

    exchange(&mine, &theirs, sizeof(mine));
    return theirs;
}

int new_channel(void)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    struct cmsghdr *header = (struct cmsghdr *)control;
    int ends[2];

    if (target()) {
        CHECK_EQ(recvmsg(channels[peer], &message, MSG_CMSG_CLOEXEC), 1);
        memcpy(&ends[1], CMSG_DATA(header), sizeof(int));
        return ends[1];
    }
    CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &ends[1], sizeof(int));
    CHECK_EQ(sendmsg(channels[peer], &message, MSG_NOSIGNAL), 1);
    close(ends[1]);
    return ends[0];
}

void use_channel(int channel)
{
    own_channel = channel;
}

void meet_survivors(void)
{
    const uint64_t last_word = 0x656e64656e64656e;

    /* Twice, so that nobody leaves before the last has arrived. */
    for (int round = 0; round < 2; round++) {
        for (peer = initiator() ? 1 : 0; peer < (initiator() ? processes : 1); peer++) {
            if (!board->seats[peer].doomed && exchange_number(last_word) != last_word)
                fail("the processes are out of step");
        }
    }
}

void take_own_core(void)
{
    const uint64_t sum = (uint64_t)getpid() + (uint64_t)peer_pid();
    cpu_set_t cpus;
    int cpu = -1;

    CHECK_OK(sched_getaffinity(0, sizeof(cpus), &cpus));
    for (uint64_t left = 1 + (sum + (uint64_t)rank) % (uint64_t)CPU_COUNT(&cpus); left;) {
        cpu++;
        left -= CPU_ISSET(cpu, &cpus) != 0;
    }
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    CHECK_OK(sched_setaffinity(0, sizeof(cpus), &cpus));
}

void raise_flag(int value)
{
    board->flags[rank] = value;
}

int peer_flag(void)
{
    return board->flags[peer];
}

static char awaited_state;
static bool all_in_state;

static void check_thread_state(int thread)
{
    char path[64];
    char line[256] = "";

    snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", peer_pid(), thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    const char *name_end = fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;
    all_in_state &= !name_end || name_end[2] == awaited_state;
    fclose(file);
}

/* A process that is gone counts as being in any state. */
static bool peer_is_in_state(char state)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/task", peer_pid());
    awaited_state = state;
    all_in_state = true;
    proc_entries(path, check_thread_state);
    return all_in_state;
}

void kill_peer(void)
{
    if (atomic_exchange(&board->seats[peer].doomed, true))
        return;
    CHECK_OK(kill(peer_pid(), SIGKILL));
    AWAIT(peer_is_in_state('Z'));
}

void stop_peer(void)
{
    CHECK_OK(kill(peer_pid(), SIGSTOP));
    AWAIT(peer_is_in_state('T'));
}

void continue_peer(void)
{
    CHECK_OK(kill(peer_pid(), SIGCONT));
}

void leave_case(void)
{
    board->seats[rank].doomed = true;
}

void await_death(void)
{
    for (;;)
        pause();
}

pid_t start_child(void (*body)(void *), void *argument)
{
    const pid_t child = fork();

    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        body(argument);
        _exit(EXIT_SUCCESS);
    }
    return child;
}

void expect_child_success(pid_t child)
{
    int status = 0;

    CHECK_EQ(waitpid(child, &status, 0), child);
    /* A child that skips, or loses its peer, does so for its parent. */
    if (WIFEXITED(status) && WEXITSTATUS(status) >= EXIT_SKIPPED)
        _exit(WEXITSTATUS(status));
    CHECK_EQ(status, 0);
}

uint64_t proc_field(const char *path, const char *field, int base)
{
    const size_t length = strlen(field);
    FILE *file = fopen(path, "re");
    char line[256];

    CHECK(file);
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, field, length) == 0) {
            fclose(file);
            return strtoull(line + length, NULL, base);
        }
    }
    fail("%s has no %s", path, field);
}

size_t proc_entries(const char *path, void (*visit)(int number))
{
    DIR *folder = opendir(path);
    size_t count = 0;

    if (!folder)
        return 0;
    for (const struct dirent *entry = NULL; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        count++;
        if (visit)
            visit((int)strtol(entry->d_name, NULL, 10));
    }
    closedir(folder);
    return count;
}
