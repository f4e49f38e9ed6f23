#include "probe/census.h"

#include <errno.h>
#include <signal.h>

#include "base/inherited_fd.h"
#include "base/memfd.h"
#include "base/sys.h"

static struct ar_census *_Atomic mapped;

static struct ar_census *map(int fd)
{
    void *memory =
        ar_memfd_holds(fd, sizeof(struct ar_census))
            ? ar_sys_mmap(NULL, sizeof(struct ar_census), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
            : MAP_FAILED;

    return memory == MAP_FAILED ? NULL : memory;
}

struct ar_census *ar_census_create(void)
{
    const int fd = ar_memfd_create("anyrdma-census", sizeof(struct ar_census));
    struct ar_census *census = fd < 0 ? NULL : map(fd);

    if (!census || !ar_inherited_fd_keep(AR_INHERITED_CENSUS, fd, true))
        return NULL;
    census->size = sizeof(*census);
    mapped = census;
    return census;
}

void ar_census_clear(struct ar_census *census)
{
    const size_t participants = ar_min(census->participant_count, (uint32_t)AR_CENSUS_PARTICIPANTS);
    const size_t sightings = ar_min(census->sighting_count, (uint32_t)AR_CENSUS_SIGHTINGS);

    memset(census->participants, 0, participants * sizeof(*census->participants));
    memset(census->sightings, 0, sightings * sizeof(*census->sightings));
    memset(census, 0, offsetof(struct ar_census, participants));
    census->size = sizeof(*census);
}

struct ar_census *ar_census(void)
{
    const int saved_errno = errno;
    const int fd = mapped ? -1 : ar_inherited_fd(AR_INHERITED_CENSUS);
    struct ar_census *census = fd < 0 ? NULL : map(fd);

    /* Another release's may differ. */
    if (census && census->size == sizeof(*census))
        mapped = census;
    errno = saved_errno;
    return mapped;
}

/* Unlike a process id, a record lock means the same in every namespace, and a zombie has none. */
static struct flock lock_of(uint32_t participant)
{
    return (struct flock){
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = participant, .l_len = 1};
}

bool ar_census_is_alive(uint32_t participant)
{
    struct flock lock = lock_of(participant);

    return !fcntl(ar_inherited_fd(AR_INHERITED_CENSUS), F_GETLK, &lock) && lock.l_type != F_UNLCK;
}

struct ar_participant *ar_census_enter(struct ar_census *census)
{
    const int fd = ar_inherited_fd(AR_INHERITED_CENSUS);
    const uint32_t index = census->participant_count++;
    struct flock lock = lock_of(index);

    if (index >= AR_CENSUS_PARTICIPANTS)
        return NULL;
    /* The lock of the program that this process was before an exec. */
    fcntl(fd, F_SETLK, &(struct flock){.l_type = F_UNLCK});
    fcntl(fd, F_SETLK, &lock);
    census->participants[index].pid = getpid();
    return &census->participants[index];
}

bool ar_signal_is_crash(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGABRT || number == SIGFPE ||
           number == SIGILL || number == SIGTRAP || number == SIGSYS;
}

void ar_census_note_death(pid_t pid, int number)
{
    struct ar_census *census = ar_signal_is_crash(number) ? ar_census() : NULL;

    if (census && atomic_compare_exchange_strong(&census->crashed, &(pid_t){0}, pid))
        census->crash_signal = number;
}
