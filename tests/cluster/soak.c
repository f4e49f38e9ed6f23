/* The director. Usage, as the command of a cluster: cluster-soak BOARD SEED SECONDS [wire] */
#include "soak.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_NS (60 * AR_SECOND)

enum harm {
    PARTITION,
    ONE_WAY,
    DOWN,
    CRASH,
    KILL,
    PAUSE,
    HARMS,
};

static struct board *board;
static char **arguments;
static struct member {
    char name[8];
    pid_t session; /* 0 while it is meant to be dead */
    bool is_down;
    bool has_crashed;
    bool is_paused;
} members[MEMBERS];

#define for_each_link(from, to)                     \
    for (int(from) = 0; (from) < MEMBERS; (from)++) \
        for (int(to) = 0; (to) < MEMBERS; (to)++)   \
            if ((from) != (to))

static pid_t spawn(const char *const words[])
{
    pid_t child;

    CHECK_OK(posix_spawnp(&child, words[0], NULL, NULL, (char *const *)words, environ));
    return child;
}

static int status_of(pid_t child)
{
    int status;

    CHECK_EQ(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

#define SPAWN(...) spawn((const char *[]){"anyrdma", "cluster", __VA_ARGS__, NULL})
#define CLUSTER(...) CHECK_OK(status_of(SPAWN(__VA_ARGS__)))

/* A member that finds a fault says so, and exits. */
static void be_patient(uint64_t start_ns, const char *goal)
{
    for (int number = 0; number < MEMBERS; number++)
        if (members[number].session && waitpid(members[number].session, NULL, WNOHANG))
            FAIL("the member on %s has failed", members[number].name);
    if (ar_now_ns() - start_ns > PATIENCE_NS)
        FAIL("a hang: waited in vain for %s", goal);
    usleep(1000);
}

static void start_member(int number)
{
    board->listening[number] = 0;
    members[number].session = SPAWN("exec", members[number].name, "--", arguments[0], arguments[1]);
    for (const uint64_t start_ns = ar_now_ns(); !board->listening[number];)
        be_patient(start_ns, "a member to start");
}

/* Each link that is healthy must finish a round that began after now. */
static void await_progress(void)
{
    uint64_t rounds[MEMBERS][MEMBERS];

    for_each_link(from, to)
        rounds[from][to] = board->links[from][to].rounds;
    for_each_link(from, to) {
        const struct link *link = &board->links[from][to];

        note("from %s to %s", members[from].name, members[to].name);
        if (link->disturbances % 2 || members[from].is_paused || members[to].is_paused)
            continue;
        for (const uint64_t start_ns = ar_now_ns(); link->rounds < rounds[from][to] + 2;)
            be_patient(start_ns, "traffic");
    }
}

/* `other` is -1 for all. */
static void disturb(int one, int other)
{
    for_each_link(from, to)
        if ((from == one && (other < 0 || to == other)) ||
            (to == one && (other < 0 || from == other)))
            board->links[from][to].disturbances |= 1;
}

static void end_member(struct member *member, int status)
{
    CHECK_EQ(status_of(member->session), status);
    member->session = 0;
}

static void do_harm(enum harm harm, int one, int other)
{
    struct member *member = &members[one];

    if (harm != PAUSE)
        disturb(one, harm <= ONE_WAY ? other : -1);
    if (harm == PARTITION) {
        CLUSTER("partition", member->name, members[other].name);
    } else if (harm == ONE_WAY) {
        CLUSTER("partition", "--one-way", member->name, members[other].name);
    } else if (harm == DOWN) {
        CLUSTER("down", member->name);
        member->is_down = true;
    } else if (harm == CRASH) {
        CLUSTER("crash", member->name);
        if (member->session)
            end_member(member, 255);
        member->has_crashed = true;
        member->is_paused = false;
    } else if (harm == KILL && member->session && !member->is_paused) {
        CHECK_OK(kill(board->listening[one], SIGKILL));
        end_member(member, 128 + SIGKILL);
    } else if (harm == PAUSE && !member->has_crashed) {
        CLUSTER("pause", member->name);
        member->is_paused = true;
    }
}

static void mend_all(void)
{
    CLUSTER("heal");
    for (int number = 0; number < MEMBERS; number++) {
        struct member *member = &members[number];

        if (member->is_paused)
            CLUSTER("resume", member->name);
        if (member->has_crashed)
            CLUSTER("restart", member->name);
        if (member->is_down)
            CLUSTER("up", member->name);
        member->is_paused = member->has_crashed = member->is_down = false;
        if (!member->session)
            start_member(number);
    }
    for_each_link(from, to)
        board->links[from][to].disturbances += board->links[from][to].disturbances % 2;
}

/* The first few try each harm alone. Some last past the QPs' retries, and some do not. */
static void run_episode(uint64_t number, uint64_t *random, enum harm harms, uint64_t counts[HARMS])
{
    const uint64_t retries_us = (UINT64_C(4096) << board->timeout) * 8 / AR_US;

    for (uint64_t left = number < harms ? 1 : 1 + draw(random) % 3; left; left--) {
        const enum harm harm = (enum harm)(number < harms ? number : draw(random) % harms);
        const int one = (int)(draw(random) % MEMBERS);

        do_harm(harm, one, (int)((one + 1 + draw(random) % (MEMBERS - 1)) % MEMBERS));
        counts[harm]++;
        usleep((useconds_t)(draw(random) % retries_us));
    }
    if (draw(random) % 2)
        await_progress();
    mend_all();
    await_progress();
}

static struct board *map_board(const char *path, int flags)
{
    const int fd = open(path, O_RDWR | flags, 0600);

    CHECK(fd >= 0 && ftruncate(fd, sizeof(struct board)) == 0);
    return mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

int main(int argc, char **argv)
{
    const bool is_wire = argc > 4;
    uint64_t counts[HARMS] = {0};
    uint64_t episodes = 0;
    uint64_t failures = 0;
    uint64_t rounds = 0;
    char name[16] = "";

    arguments = argv;
    CHECK(argc >= 2 &&
          (board = map_board(argv[1], argc == 2 ? 0 : O_CREAT | O_EXCL)) != MAP_FAILED);
    gethostname(name, sizeof(name) - 1);
    if (argc == 2)
        be_member(board, (int)strtol(name + strlen("node"), NULL, 10) - 2);
    CHECK(argc >= 4);

    const uint64_t end_ns = ar_now_ns() + strtoull(argv[3], NULL, 10) * AR_SECOND;
    uint64_t random = board->seed = strtoull(argv[2], NULL, 10);
    /* On the wire, a peer that is paused or waits for a core looks like one that is gone. */
    board->timeout = is_wire ? 15 : 10;
    for (int number = 0; number < MEMBERS; number++)
        snprintf(members[number].name, sizeof(members[number].name), "node%d", number + 2);
    for (int number = 0; number < MEMBERS; number++)
        disturb(number, -1); /* until all listen */
    mend_all();
    await_progress();
    while (episodes < (is_wire ? HARMS : 2 * HARMS) || ar_now_ns() < end_ns)
        run_episode(episodes++, &random, is_wire ? PAUSE : HARMS, counts);
    for_each_link(from, to) {
        failures += board->links[from][to].failures;
        rounds += board->links[from][to].rounds;
    }
    printf("%" PRIu64 " episodes: %" PRIu64 " partitions, %" PRIu64 " one way, %" PRIu64
           " ports down, %" PRIu64 " crashes, %" PRIu64 " kills, %" PRIu64 " pauses; %" PRIu64
           " rounds of %" PRIu64 " MiB in all; %" PRIu64 " connections failed, each for a reason\n",
           episodes, counts[PARTITION], counts[ONE_WAY], counts[DOWN], counts[CRASH], counts[KILL],
           counts[PAUSE], rounds, board->bytes >> 20, failures);
    CHECK(failures > 0);
    return 0;
}
