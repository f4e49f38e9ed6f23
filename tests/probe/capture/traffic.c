/* Makes writes of four packets each, around the event that its argument names. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/pair.h"

enum {
    NOBODY = 65534,
};

static struct pair pair;
static sem_t written;

static void write_once(void)
{
    CHECK(!pair_post(&pair, IBV_WR_RDMA_WRITE, 2500, 0) && !pair_wait(&pair, 0).status);
}

static void open_and_write(void)
{
    pair_plan(&pair, IBV_QPT_RC);
    pair_open(&pair);
    write_once();
}

static void *keep_writing(void *unused)
{
    for (int i = 0; i < 10000; i++) {
        write_once();
        sem_post(&written);
    }
    return unused;
}

static void write_in_child(bool closes_all)
{
    const pid_t child = fork();
    int status;

    if (!child) {
        if (closes_all)
            closefrom(STDERR_FILENO + 1);
        open_and_write();
        exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && !status);
}

int main(int argc, char **argv)
{
    pthread_t thread;

    CHECK(argc == 2);
    open_and_write();
    if (!strcmp(argv[1], "fork") || !strcmp(argv[1], "daemon")) {
        write_in_child(!strcmp(argv[1], "daemon"));
    } else if (!strcmp(argv[1], "user")) {
        CHECK(!setuid(NOBODY));
        write_once();
        write_in_child(false);
    } else if (!strcmp(argv[1], "ulimit")) {
        CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, 10000}));
        for (int i = 0; i < 10; i++)
            write_once();
    } else {
        CHECK(!sem_init(&written, 0, 0) && !pthread_create(&thread, NULL, keep_writing, NULL));
        CHECK(!sem_wait(&written));
        if (!strcmp(argv[1], "kill"))
            CHECK(!raise(SIGKILL));
        if (!strcmp(argv[1], "_exit"))
            _exit(EXIT_SUCCESS);
    }
    return EXIT_SUCCESS;
}
