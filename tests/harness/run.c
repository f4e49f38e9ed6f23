/* The main program: runs each chosen case in processes of its own, and judges how they end. */
#include <fnmatch.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "board.h"
#include "harness.h"

/* A case gets the worst outcome of its processes. */
enum outcome {
    PASSED,
    ABANDONED,
    SKIPPED,
    FAILED,
};

struct board *board;
static struct test_case *cases;
static struct test_case **last_case = &cases;

void add_case(struct test_case *test)
{
    *last_case = test;
    last_case = &test->next;
}

static void place_target(void)
{
    const char *folder = getenv("VERBS_TEST_TARGET_FOLDER");
    const char *device = getenv("VERBS_TEST_TARGET_DEVICE");
    const char *network = getenv("VERBS_TEST_TARGET_NETWORK");

    if (folder)
        CHECK_OK(chdir(folder));
    if (device)
        CHECK_OK(setenv("VERBS_TEST_DEVICE", device, 1));
    if (network)
        CHECK_OK(setns(open(network, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
}

static _Noreturn void play(const struct test_case *test, const char *name, int number,
                           int sockets[][2])
{
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    take_side(number, test->processes, sockets);
    if (target())
        place_target();
    if (test->prepare)
        test->prepare();
    open_device();
    skip_known_fault(name);
    test->body();
    meet_survivors();
    note("after the end of the case");
    /* First, since ThreadSanitizer cannot see that a peer's writes ended before the meeting. */
    destroy_all(KIND_QP);
    verify_all_buffers();
    check_no_other_way();
    destroy_all(KIND_MEMORY);
    exit(EXIT_SUCCESS);
}

static void start(const struct test_case *test, const char *name, pid_t pids[])
{
    int sockets[MAX_PROCESSES][2];

    memset(board, 0, sizeof(*board));
    for (int i = 1; i < test->processes; i++)
        CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets[i]));
    for (int i = 0; i < test->processes; i++) {
        pids[i] = fork();
        CHECK(pids[i] >= 0);
        if (pids[i] == 0)
            play(test, name, i, sockets);
    }
    for (int i = 1; i < test->processes; i++) {
        close(sockets[i][0]);
        close(sockets[i][1]);
    }
}

static void report_place(int number, const char *what)
{
    const struct last_mark *place = &board->seats[number].place;
    const char *file = place->file;

    fprintf(stderr, "  %s:%d: process %d: %s\n", file ? basename(file) : "start", place->line,
            number, what);
}

static enum outcome judge(int number, int status)
{
    if (WIFSIGNALED(status)) {
        if (WTERMSIG(status) == SIGKILL && board->seats[number].doomed)
            return PASSED;
        report_place(number, strsignal(WTERMSIG(status)));
        return FAILED;
    }
    switch (WEXITSTATUS(status)) {
    case EXIT_SUCCESS:
        return PASSED;
    case EXIT_SKIPPED:
        return SKIPPED;
    case EXIT_ABANDONED:
        return ABANDONED;
    default:
        return FAILED;
    }
}

static enum outcome supervise(const struct test_case *test, pid_t pids[], const sigset_t *children)
{
    const uint64_t limit_ns = test->patiences * PATIENCE_NS + setting("SECONDS", 0) * AR_SECOND;
    uint64_t deadline_ns = ar_now_ns() + limit_ns;
    enum outcome worst = PASSED;
    int running = test->processes;

    for (uint64_t now_ns = 0; running && (now_ns = ar_now_ns()) < deadline_ns;) {
        const struct timespec left = ar_to_timespec(deadline_ns - now_ns);

        sigtimedwait(children, NULL, &left);
        for (int i = 0, status = 0; i < test->processes; i++) {
            if (!pids[i] || waitpid(pids[i], &status, WNOHANG) <= 0)
                continue;
            pids[i] = 0;
            running--;
            worst = (enum outcome)ar_max(worst, judge(i, status));
        }
        /* The others get a moment to tell their side of a failure. */
        if (worst >= SKIPPED)
            deadline_ns = ar_min(deadline_ns, ar_now_ns() + 300 * AR_MS);
    }
    for (int i = 0; i < test->processes; i++) {
        if (!pids[i])
            continue;
        if (worst != SKIPPED) {
            report_place(i, worst == FAILED ? "was still running" : "timed out");
            worst = FAILED;
        }
        kill(pids[i], SIGKILL);
        waitpid(pids[i], NULL, 0);
    }
    return worst == ABANDONED ? FAILED : worst;
}

static enum outcome run(const struct test_case *test, const char *name)
{
    const uint64_t start_ns = ar_now_ns();
    pid_t pids[MAX_PROCESSES] = {0};
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    start(test, name, pids);

    const enum outcome outcome = supervise(test, pids, &children);
    if (outcome == SKIPPED)
        printf("skip %s: %s\n", name, board->skip_reason);
    else
        printf("%s %s (%u ms)\n", outcome == PASSED ? "ok  " : "FAIL", name,
               (unsigned)((ar_now_ns() - start_ns) / AR_MS));
    fflush(stdout);
    return outcome;
}

/* A pattern names a topic or a topic/case, with shell wildcards. A leading ^ leaves cases out. */
static bool is_chosen(const char *name, char *const patterns[])
{
    bool any_included = false;
    bool included = false;

    for (; *patterns; patterns++) {
        const bool excludes = **patterns == '^';
        const bool matches = fnmatch(*patterns + excludes, name, FNM_LEADING_DIR) == 0;

        if (excludes && matches)
            return false;
        any_included |= !excludes;
        included |= matches;
    }
    return included || !any_included;
}

int main(int argc, char *argv[])
{
    const bool list = argc > 1 && strcmp(argv[1], "--list") == 0;
    unsigned counts[FAILED + 1] = {0};

    if (argc > 1 && !list && argv[1][0] == '-') {
        fprintf(stderr, "usage: %s [--list] [[^]TOPIC[/CASE]]...\n", argv[0]);
        return 2;
    }
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    for (const struct test_case *test = cases; test; test = test->next) {
        const char *topic = basename(test->file);
        char name[128];

        snprintf(name, sizeof(name), "%.*s/%s", (int)strcspn(topic, "."), topic, test->name);
        if (!is_chosen(name, argv + 1 + list))
            continue;
        if (list)
            puts(name);
        else
            counts[run(test, name)]++;
    }
    if (list)
        return EXIT_SUCCESS;
    printf("%u passed, %u failed, %u skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
    if (counts[FAILED] || counts[PASSED] + counts[SKIPPED] == 0)
        return EXIT_FAILURE;
    return counts[PASSED] ? EXIT_SUCCESS : EXIT_SKIPPED;
}
