/* The supervisor of a crowd: stops, kills and replaces its members, and looks for growth. */
#include "crowd.h"

#include <sys/wait.h>

#include "harness/footprint.h"
#include "harness/supervisor.h"

#define LONGEST_ROUND_NS (120 * AR_SECOND)
#define SHORTEST_ROUND_NS (700 * AR_MS)
#define LONGEST_STOP_NS (30 * AR_SECOND)
#define BRIEF_STOP_NS (20 * AR_MS)

enum {
    STOP_SCALES = 12, /* halvings of the longest stop, which are equally likely */
    QUOTA = 50,       /* of requests, for each member after the disturbances of a round */
};

struct crowd *crowd;

static struct process {
    pid_t pid;
    uint64_t stopped_until_ns; /* 0 while it runs */
} processes[MOST_MEMBERS];

static pid_t proxy;
static uint64_t round_ns;
static uint64_t kills;
static uint64_t stops;
static uint64_t longest_stop_ns;

struct identity {
    uint32_t number;
    uint32_t life;
};

static void become_member(void *argument)
{
    const struct identity *identity = argument;

    play_member(identity->number, identity->life);
}

static void start_member(uint32_t number)
{
    struct member *member = &crowd->members[number];

    member->resumed_ns = ar_now_ns();
    processes[number] = (struct process){
        .pid = start_child(become_member, &(struct identity){number, member->life})};
}

static void end_member(uint32_t number)
{
    const pid_t pid = processes[number].pid;
    int status = 0;

    crowd->members[number].life++;
    CHECK_OK(kill(pid, SIGKILL));
    CHECK_EQ(waitpid(pid, &status, 0), pid);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail("member %u ended by itself, with status %#x", number, status);
    processes[number] = (struct process){0};
    kills++;
}

static void stop(uint32_t number, uint64_t duration_ns)
{
    struct member *member = &crowd->members[number];

    member->resumed_ns = AR_NEVER;
    CHECK_OK(kill(processes[number].pid, SIGSTOP));
    processes[number].stopped_until_ns = ar_now_ns() + duration_ns;
    longest_stop_ns = ar_max(longest_stop_ns, duration_ns);
    stops++;
}

static void resume(uint32_t number)
{
    struct member *member = &crowd->members[number];

    CHECK_OK(kill(processes[number].pid, SIGCONT));
    processes[number].stopped_until_ns = 0;
    member->resumed_ns = ar_now_ns();
}

/* Resumes those whose time has come, and checks on all. Returns how many are still stopped. */
static uint32_t look_after_members(void)
{
    const uint64_t now_ns = ar_now_ns();
    uint32_t stopped = 0;
    int status = 0;

    if (waitpid(-1, &status, WNOHANG) > 0)
        fail("a member ended by itself, with status %#x", status);
    for (uint32_t i = 0; i < crowd->size; i++) {
        const struct member *member = &crowd->members[i];

        if (processes[i].stopped_until_ns > now_ns)
            stopped++;
        else if (processes[i].stopped_until_ns)
            resume(i);
        else if (processes[i].pid &&
                 ar_max(member->alive_ns, member->resumed_ns) + HANG_NS < now_ns)
            fail("member %u (process %d) hangs in a call", i, processes[i].pid);
    }
    return stopped;
}

static void disturb(uint64_t end_ns)
{
    const uint32_t victim = (uint32_t)draw_below(&dice, crowd->size + (proxy != 0));
    const uint64_t scale_ns =
        ar_min(LONGEST_STOP_NS, round_ns / 2) >> draw_below(&dice, STOP_SCALES);
    const uint64_t duration_ns = scale_ns - draw_below(&dice, scale_ns / 4);
    const bool dies = draw_below(&dice, 4) == 0;
    const bool has_room =
        look_after_members() < crowd->size / 4 && ar_now_ns() + duration_ns < end_ns;

    if (victim == crowd->size) {
        CHECK_OK(kill(proxy, SIGSTOP));
        sleep_us(ar_min(duration_ns, BRIEF_STOP_NS) / AR_US);
        CHECK_OK(kill(proxy, SIGCONT));
    } else if (processes[victim].stopped_until_ns && draw_below(&dice, 16)) {
        return; /* most of the long stops must run their course */
    } else if (dies && victim >= SURVIVORS) {
        end_member(victim);
        start_member(victim);
    } else if (!processes[victim].stopped_until_ns) {
        stop(victim, has_room ? duration_ns : ar_min(duration_ns, BRIEF_STOP_NS));
    }
}

static void expect_work_of_all(void)
{
    uint64_t goals[MOST_MEMBERS] = {0};

    for (uint32_t i = 0; i < crowd->size; i++)
        goals[i] = crowd->members[i].requests + QUOTA;
    for (uint32_t i = 0; i < crowd->size; i++) {
        UNTIL(crowd->members[i].requests >= goals[i]) {
            look_after_members();
            sleep_us(5000);
        }
    }
}

/* Ends with the survivors at rest, and no other. */
static void play_round(uint64_t end_ns)
{
    const uint64_t longest_gap_us = ar_min(round_ns / 20, 300 * AR_MS) / AR_US;

    crowd->rests = false;
    for (uint32_t i = 0; i < crowd->size; i++)
        if (!processes[i].pid)
            start_member(i);
    expect_work_of_all();
    for (int count = 0; count < 10 || ar_now_ns() < end_ns; count++) {
        sleep_us(draw_below(&dice, longest_gap_us));
        disturb(end_ns);
    }
    expect_work_of_all();
    UNTIL(look_after_members() == 0)
        sleep_us(5000);
    for (uint32_t i = SURVIVORS; i < crowd->size; i++)
        end_member(i);
    for (uint32_t i = 0; i < SURVIVORS; i++)
        crowd->members[i].heap_kib = 0;
    crowd->rests = true;
    for (uint32_t i = 0; i < SURVIVORS; i++) {
        UNTIL(crowd->members[i].heap_kib) {
            look_after_members();
            sleep_us(5000);
        }
    }
}

static void print_figures(uint64_t start_ns)
{
    uintmax_t requests = 0;
    uintmax_t connections = 0;
    uintmax_t events = 0;

    for (uint32_t i = 0; i < crowd->size; i++) {
        requests += crowd->members[i].requests;
        connections += crowd->members[i].connections;
        events += crowd->members[i].events;
    }
    printf("  %u members of user %u, %ju s: %ju requests, %ju connections, %ju completion events, "
           "%ju kills, %ju stops of up to %.1f s\n",
           crowd->size, getuid(), (uintmax_t)((ar_now_ns() - start_ns) / AR_SECOND), requests,
           connections, events, (uintmax_t)kills, (uintmax_t)stops,
           (double)longest_stop_ns / AR_SECOND);
}

SOLO(members_are_stopped_and_killed)
{
    const uint64_t total_ns = setting("SECONDS", 0) * AR_SECOND;
    const uint64_t rounds = ar_max(2, (total_ns + LONGEST_ROUND_NS - 1) / LONGEST_ROUND_NS);
    const uint64_t start_ns = ar_now_ns();

    crowd = common_memory(sizeof(*crowd));
    crowd->size = (uint32_t)setting("MEMBERS", total_ns ? 28 : 20);
    crowd->has_lulls = total_ns;
    CHECK(crowd->size >= 4 && crowd->size <= MOST_MEMBERS);
    proxy = (pid_t)setting("PROXY_PID", 0);
    round_ns = ar_max(total_ns / rounds, SHORTEST_ROUND_NS);
    dice = test_seed();
    for (uint32_t i = 0; i < crowd->size; i++)
        crowd->members[i].life = 1;
    play_round(start_ns + round_ns);

    struct watched watched[] = {
        {.name = "member 0", .pid = processes[0].pid, .heap_kib = &crowd->members[0].heap_kib},
        {.name = "member 1", .pid = processes[1].pid, .heap_kib = &crowd->members[1].heap_kib},
        {.name = "the proxy", .pid = proxy},
    };
    const size_t count = SURVIVORS + (proxy != 0);
    for (size_t i = 0; i < count; i++)
        take_first_footprint(&watched[i]);
    for (uint64_t round = 2; round <= rounds; round++) {
        play_round(start_ns + round * round_ns);
        for (size_t i = 0; i < count; i++)
            expect_no_growth(&watched[i]);
    }
    for (uint32_t i = 0; i < SURVIVORS; i++)
        end_member(i);
    print_figures(start_ns);
    for (size_t i = 0; i < count; i++)
        print_footprints(&watched[i]);
}
