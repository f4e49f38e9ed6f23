#include "core/process/progress.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>

#include "base/guard.h"
#include "base/options.h"
#include "base/placement.h"
#include "base/shortage.h"
#include "base/sys.h"
#include "base/tuning.h"

static struct ar_progress *const progress = &ar_process.progress;

void ar_progress_wake(void)
{
    const uint64_t one = 1;

    ar_sys_write(progress->wake.fd, &one, sizeof(one));
}

void ar_progress_pause(void)
{
    progress->pausers++;
    pthread_mutex_lock(&progress->working);
    progress->pausers--;
}

void ar_progress_resume(void)
{
    pthread_mutex_unlock(&progress->working);
}

int ar_progress_watch(struct ar_watch *watch, uint32_t epoll_events)
{
    struct epoll_event event = {.events = epoll_events, .data.ptr = watch};

    progress->watch_changes++;
    if (epoll_ctl(progress->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0 ||
        (errno == EEXIST && epoll_ctl(progress->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0))
        return 0;
    return errno;
}

void ar_progress_unwatch(struct ar_watch *watch)
{
    epoll_ctl(progress->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

/* With the lock of the tasks. */
static void set_timer(uint64_t deadline_ns)
{
    const struct itimerspec time = {.it_value =
                                        ar_to_timespec(deadline_ns == AR_NEVER ? 0 : deadline_ns)};

    progress->timer_ns = deadline_ns;
    timerfd_settime(progress->timer.fd, TFD_TIMER_ABSTIME, &time, NULL);
}

void ar_task_schedule(struct ar_task *task, uint64_t deadline_ns)
{
    pthread_mutex_lock(&progress->task_lock);
    if (!ar_heap_holds(&task->node) || deadline_ns < task->node.key) {
        ar_heap_remove(&task->node);
        ar_heap_add(&progress->tasks, &task->node, deadline_ns);
    }
    const bool oversleeps = deadline_ns < progress->sleeps_until_ns;
    if (oversleeps)
        progress->sleeps_until_ns = deadline_ns;
    if (oversleeps && deadline_ns)
        set_timer(deadline_ns);
    pthread_mutex_unlock(&progress->task_lock);
    if (oversleeps && !deadline_ns)
        ar_progress_wake();
}

static void change_cpu(struct ar_task *task)
{
    const int cpu = sched_getcpu();
    cpu_set_t allowed;

    (void)task;
    if (cpu < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) < 2)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof(others), &others) == 0)
        sched_setaffinity(0, sizeof(allowed), &allowed);
}

void ar_progress_change_cpu(void)
{
    const uint64_t now_ns = ar_now_ns();

    if (now_ns - progress->changed_cpu_ns < AR_MOVE_PERIOD_NS)
        return;
    progress->changed_cpu_ns = now_ns;
    ar_task_schedule(&progress->change_cpu, 0);
}

static void run_due_tasks(uint64_t now_ns)
{
    struct ar_heap due = {0};

    pthread_mutex_lock(&progress->task_lock);
    progress->sleeps_until_ns = 0;
    ar_heap_take_until(&progress->tasks, now_ns, &due);
    while (due.first) {
        struct ar_task *task = ar_container_of(due.first, struct ar_task, node);

        ar_heap_remove(&task->node);
        pthread_mutex_unlock(&progress->task_lock);
        task->run(task);
        pthread_mutex_lock(&progress->task_lock);
    }
    pthread_mutex_unlock(&progress->task_lock);
}

/* Sets the timer for the next task. False if one is due already. */
static bool prepare_to_sleep(void)
{
    pthread_mutex_lock(&progress->task_lock);

    const uint64_t deadline_ns = progress->tasks.first ? progress->tasks.first->key : AR_NEVER;
    const bool sleeps = deadline_ns > ar_now_ns();
    progress->sleeps_until_ns = sleeps ? deadline_ns : 0;
    if (sleeps && deadline_ns != progress->timer_ns)
        set_timer(deadline_ns);
    pthread_mutex_unlock(&progress->task_lock);
    return sleeps;
}

static int fetch_events(bool sleeps, struct epoll_event *events, int capacity)
{
    const int count = epoll_wait(progress->epoll_fd, events, capacity, sleeps ? -1 : 0);

    /* The program closed our descriptor. Looking now and then still serves existing peers. */
    if (count < 0 && errno != EINTR)
        ar_sys_sleep(AR_MS);
    return count;
}

uint32_t ar_progress_rounds(void)
{
    return ar_load_relaxed(&progress->rounds);
}

bool ar_progress_has_work(void)
{
    if (!(progress->sleep_epoch & 1))
        return true;

    /* Once an event has woken it, the event stays in the descriptor until the thread runs. */
    const int events = ar_sys_poll(progress->epoll_fd, POLLIN, 0);
    return events > 0 && (events & POLLIN);
}

void ar_progress_await_round(uint32_t rounds, uint64_t timeout_ns)
{
    const struct timespec timeout = ar_to_timespec(timeout_ns);

    progress->is_awaited = true;
    ar_sys_futex_wait(&progress->rounds, rounds, &timeout);
}

static void end_round(void)
{
    progress->rounds++;
    if (progress->is_awaited && atomic_exchange(&progress->is_awaited, false))
        ar_sys_futex_wake(&progress->rounds, INT32_MAX);
}

void ar_progress_add_source(struct ar_work_source *source)
{
    source->next = progress->sources;
    progress->sources = source;
    ar_progress_wake(); /* so that the new source gets a sleep epoch */
}

static bool serve_sources(void)
{
    bool served = false;

    for (struct ar_work_source *source = progress->sources; source; source = source->next)
        served |= source->serve(source);
    return served;
}

/* True if work waits. Pairs with ar_doorbell_request_service(): a peer sees us asleep, or we see
 * it. */
static bool advance_sleep_epoch(void)
{
    bool pending = false;

    progress->sleep_epoch++;
    for (const struct ar_work_source *source = progress->sources; source; source = source->next) {
        *source->sleep_epoch = progress->sleep_epoch;
        pending |= *source->pending != 0;
    }
    return pending;
}

static int sleep_for_events(struct epoll_event *events, int capacity)
{
    const bool pending = advance_sleep_epoch();

    ar_guard_park(true);
    const int count = fetch_events(!pending, events, capacity);
    ar_guard_park(false);
    advance_sleep_epoch();
    return count;
}

/* The thread ends only with the process, and the kernel then walks its list of robust futexes. */
void ar_progress_add_robust_futex(struct ar_robust_futex *life)
{
    struct robust_list *list = &progress->robust_futexes.list;

    life->futex = (uint32_t)progress->thread_id;
    life->entry.next = list->next;
    __atomic_store_n(&list->next, &life->entry, __ATOMIC_RELEASE);
}

/* From Linux 6.12 on, a thread with a short time slice preempts a busy one as it wakes. */
static void ask_for_short_slices(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } attributes = {0};

    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) == 0 &&
        attributes.policy == SCHED_OTHER) {
        attributes.runtime_ns = 100 * AR_US;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

static void *run(void *unused)
{
    struct epoll_event events[32];
    uint64_t linger_until_ns = 0;

    prctl(PR_SET_NAME, "anyrdma");
    prctl(PR_SET_TIMERSLACK, AR_US);
    ask_for_short_slices();
    syscall(SYS_set_robust_list, &progress->robust_futexes, sizeof(progress->robust_futexes));
    progress->thread_id = (pid_t)syscall(SYS_gettid);
    pthread_mutex_lock(&progress->working);
    ar_guard_become_helper();
    for (;;) {
        const bool served = serve_sources();
        const uint64_t now_ns = ar_now_ns();

        if (served)
            linger_until_ns = now_ns + AR_LINGER_NS;
        run_due_tasks(now_ns);
        /* Read before unlocking: tasks are on the heap, whose pages adopt.c may then replace. */
        const bool sleeps = now_ns >= linger_until_ns && prepare_to_sleep();
        end_round();
        pthread_mutex_unlock(&progress->working);
        const int count = sleeps ? sleep_for_events(events, ar_countof(events))
                                 : fetch_events(false, events, ar_countof(events));
        for (uint32_t round = 0; progress->pausers;)
            ar_backoff(&round);
        pthread_mutex_lock(&progress->working);
        (void)ar_load_acquire(&progress->watch_changes);
        for (int i = 0; i < count; i++) {
            struct ar_watch *watch = events[i].data.ptr;
            watch->ready(watch, events[i].events);
        }
    }
    return unused;
}

static void acknowledge_wake(struct ar_watch *watch, uint32_t events)
{
    uint64_t count;

    (void)events;
    ar_sys_read(watch->fd, &count, sizeof(count));
}

/* The timer is watched edge-triggered, and the next round runs the tasks that are due. */
static void ignore_timer(struct ar_watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
}

/* The PID picks among equal CPUs, or every process's thread would take the same one. */
void ar_progress_place(const char *interface)
{
    struct ar_affinity affinity;
    struct ar_topology topology;
    struct ar_place place;

    if (!ar_affinity_parse(ar_options()->affinity, &affinity) || affinity.mode == AR_AFFINITY_OFF)
        return;
    ar_topology_read(interface, &topology);
    if (ar_placement_plan(&affinity, &topology, (uint32_t)getpid(), &place, 1))
        ar_place_thread(progress->thread, "progress", &place);
}

static int create_thread(void)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    ar_sys_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&progress->thread, NULL, run, NULL);
    ar_sys_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return error;
    pthread_detach(progress->thread);
    for (uint32_t round = 0; !progress->thread_id;)
        ar_backoff(&round);
    return 0;
}

int ar_progress_start(void)
{
    if (progress->running)
        return 0;
    progress->epoll_fd = ar_own_fd(epoll_create1(EPOLL_CLOEXEC));
    progress->wake.fd =
        progress->epoll_fd < 0 ? -1 : ar_own_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    progress->timer.fd =
        progress->wake.fd < 0 ? -1 : ar_own_fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    progress->wake.ready = acknowledge_wake;
    progress->timer.ready = ignore_timer;
    progress->change_cpu.run = change_cpu;
    progress->robust_futexes =
        (struct robust_list_head){.list.next = &progress->robust_futexes.list,
                                  .futex_offset = offsetof(struct ar_robust_futex, futex)};

    int error = progress->timer.fd < 0 ? errno : ar_progress_watch(&progress->wake, EPOLLIN);
    if (!error)
        error = ar_progress_watch(&progress->timer, EPOLLIN | EPOLLET) ?: create_thread();
    if (error) {
        ar_sys_close(progress->epoll_fd);
        ar_sys_close(progress->wake.fd);
        ar_sys_close(progress->timer.fd);
        if (error == EAGAIN)
            return ar_refuse(
                error, "cannot start the device's thread: there are too many threads, or no room "
                       "for its stack: raise `ulimit -u`, the cgroup's pids.max or `ulimit -v`");
        return ar_refuse_for(error, "cannot start the device's thread");
    }
    progress->running = true;
    return 0;
}
