/* Peers map every kind of memory that is shared already, and let go of it with its region. */
#include <linux/capability.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "harness/harness.h"

#define SIZE (256 * KIB)
#define NOBODY 65534
#define LOW_NUMBERS 32 /* of descriptors, which programs assign with dup2 */

static void only_where_memory_is_mapped(void)
{
    if (way_counter() && !setting_is("WAY", "mapped"))
        skip("the case is about another way");
}

/* Root could open any mapping through /proc/self/map_files. */
static void drop_privilege(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};

    only_where_memory_is_mapped();
    if (getuid() == 0 && setuid(NOBODY) == 0) {
        /* A change of user clears both. */
        CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        CHECK_OK(prctl(PR_SET_DUMPABLE, 1));
    }
    CHECK_OK(syscall(SYS_capset, &header, none));
}

#define UNPRIVILEGED(title) PAIR_AFTER(drop_privilege, title)

static bool goes_mapped(struct end *end, const struct request *request)
{
    const uint64_t before = counter("mapped_requests");

    perform(end, request, IBV_WC_SUCCESS);
    return counter("mapped_requests") > before;
}

/* Both processes call it. The target's buffer is used all over, and the initiator's is private. */
static struct buffer *use_mapped(uint8_t *pages, size_t size)
{
    only_local_link();

    struct buffer *buffer = initiator() ? plain_buffer(size) : buffer_over(pages, size, 0);
    register_buffer(buffer, FULL_ACCESS);

    struct end *end = CONNECT(.buffer = buffer);
    const size_t last = size - 8;
    if (initiator()) {
        AWAIT(goes_mapped(end, REQUEST(RDMA_READ, .length = size)));
        expect_from_peer(end, 0, size, 0);
        VERIFY(buffer);
        store_bytes(buffer, 0, size, 7, 0);
        store_word(buffer, last, 40);
        CHECK(goes_mapped(end, REQUEST(RDMA_WRITE, .length = size)));
        CHECK(goes_mapped(end, REQUEST(ATOMIC_FETCH_AND_ADD, .remote = last, .compare_add = 2)));
        expect_word(buffer, 0, 40);
    } else {
        expect_bytes(buffer, 0, size, 7, 0);
        expect_word(buffer, last, 42);
    }
    MEET();
    VERIFY(buffer);
    forget_buffer(buffer);
    return buffer;
}

static struct mapping wanted;
static size_t matches;

static void count_if_wanted(int fd)
{
    struct stat status;

    matches +=
        fstat(fd, &status) == 0 && status.st_dev == wanted.device && status.st_ino == wanted.inode;
}

static bool has_descriptor_of(const struct mapping *mapping)
{
    wanted = *mapping;
    matches = 0;
    proc_entries("/proc/self/fd", count_if_wanted);
    return matches;
}

static void unmap(enum sharing kind, const struct buffer *buffer)
{
    CHECK_OK(kind == SHARED_SYSV ? shmdt(buffer->bytes) : munmap(buffer->bytes, buffer->size));
}

/* The initiator meanwhile sleeps outside the device. */
static void use_and_release(enum sharing kind, uint8_t *pages, size_t size, bool unmaps_first)
{
    struct buffer *buffer = use_mapped(pages, size);

    if (target()) {
        const struct mapping mapping = mapping_at(pages);

        CHECK(maps_same_file(peer_pid(), &mapping));
        if (unmaps_first)
            unmap(kind, buffer);
        DESTROY(buffer->mr);
        AWAIT(!maps_same_file(peer_pid(), &mapping));
        if (!unmaps_first)
            unmap(kind, buffer);
        CHECK(!maps_same_file(getpid(), &mapping));
        CHECK(kind == SHARED_SYSV || !has_descriptor_of(&mapping));
    }
    MEET();
}

static void try_kind(enum sharing kind, size_t size)
{
    for (int round = 0; round < 2; round++)
        use_and_release(kind, target() ? map_shared(kind, size, NULL, NULL) : NULL, size, round);
}

UNPRIVILEGED(anonymous_memory)
{
    try_kind(SHARED_ANONYMOUS, SIZE);
}

UNPRIVILEGED(removed_segment)
{
    try_kind(SHARED_SYSV, SIZE);
}

UNPRIVILEGED(closed_memfd)
{
    try_kind(SHARED_CLOSED_MEMFD, SIZE);
}

UNPRIVILEGED(unlinked_file)
{
    try_kind(SHARED_UNLINKED_FILE, SIZE);
}

UNPRIVILEGED(huge_pages)
{
    try_kind(SHARED_HUGE, huge_page_size());
}

PAIR(every_kind_with_the_privilege_of_the_test)
{
    only_where_memory_is_mapped();
    for (enum sharing kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++)
        try_kind(kind, SIZE);
}

static int segment = -1;

/* Outlives a failure of the case, in order to remove the segment. */
static void remove_segment_at_last(const int ends[2])
{
    char byte = 0;

    close(ends[1]);
    while (read(ends[0], &byte, 1) < 0)
        continue;
    _exit(shmctl(segment, IPC_RMID, NULL) != 0);
}

UNPRIVILEGED(segment_that_is_not_removed)
{
    int ends[2];

    only_local_link();
    if (initiator()) {
        use_and_release(SHARED_SYSV, NULL, SIZE, false);
        return;
    }
    CHECK_OK(pipe(ends));
    segment = shmget(IPC_PRIVATE, SIZE, 0600);
    if (segment < 0)
        skip("no SysV segment can be had");

    const pid_t remover = fork();
    if (remover == 0)
        remove_segment_at_last(ends);
    use_and_release(SHARED_SYSV, shmat(segment, NULL, 0), SIZE, false);
    close(ends[1]);
    expect_child_success(remover);
}

UNPRIVILEGED(region_over_several_mappings_of_one_kind)
{
    for (enum sharing kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++) {
        uint8_t *pages = map_pages(SIZE);

        note("kind %d", kind);
        for (size_t offset = 0; offset < SIZE; offset += SIZE / 4)
            map_shared(kind, SIZE / 4, pages + offset, NULL);
        use_mapped(pages, SIZE);
    }
}

UNPRIVILEGED(region_over_mappings_of_every_kind)
{
    const size_t part = SIZE / 4;
    uint8_t *pages = map_pages(SIZE);

    for (enum sharing kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++)
        map_shared(kind, part, pages + kind * part, NULL);
    use_mapped(pages, SIZE);
}

UNPRIVILEGED(region_over_parts_of_a_file_in_another_order)
{
    const size_t part = SIZE / 4;
    const int file = new_memory_file(2 * SIZE);
    const size_t places[] = {5, 1, 2, 0};
    uint8_t *pages = map_pages(SIZE);

    for (size_t i = 0; i < ar_countof(places); i++) {
        CHECK(mmap(pages + i * part, part, READ_WRITE, MAP_SHARED | MAP_FIXED, file,
                   (off_t)(places[i] * part)) != MAP_FAILED);
    }
    close(file);
    use_mapped(pages, SIZE);
}

UNPRIVILEGED(what_is_left_of_a_mapping_that_was_cut_and_moved)
{
    for (enum sharing kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++) {
        uint8_t *pages = map_shared(kind, 3 * SIZE, NULL, NULL);
        uint8_t *place = lonely_address(SIZE);

        note("kind %d", kind);
        CHECK_OK(munmap(pages, SIZE));
        CHECK(mremap(pages + SIZE, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
        CHECK_OK(munmap(pages + 2 * SIZE, SIZE));
        use_mapped(place, SIZE);
    }
}

static uint8_t *early[SHARED_HUGE];

static void map_every_kind(void)
{
    drop_privilege();
    for (enum sharing kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++)
        early[kind] = map_shared(kind, SIZE, NULL, NULL);
}

static void use_every_kind(void)
{
    for (enum sharing kind = SHARED_ANONYMOUS; kind < SHARED_HUGE; kind++) {
        note("kind %d", kind);
        use_and_release(kind, early[kind], SIZE, false);
    }
}

PAIR_AFTER(map_every_kind, memory_from_before_the_device_was_opened)
{
    use_every_kind();
}

static void use_inherited_memory(void *unused)
{
    (void)unused;
    open_device();
    use_every_kind();
}

PAIR_AFTER(map_every_kind, memory_that_a_child_inherits)
{
    if (initiator())
        use_every_kind();
    else
        expect_child_success(start_child(use_inherited_memory, NULL));
}

static int open_again(pid_t process, int fd)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", process, fd);
    const int again = open(path, O_RDWR | O_CLOEXEC);
    CHECK(again >= 0);
    return again;
}

/* Such a lock lasts while any descriptor or mapping that came from the same open() does. */
UNPRIVILEGED(flock_ends_with_the_region)
{
    const int file = new_memory_file(SIZE);
    const int locked = open_again(getpid(), file);
    uint8_t *pages = mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, locked, 0);

    CHECK_OK(flock(locked, LOCK_EX));
    struct buffer *buffer = use_mapped(pages, SIZE);
    if (target()) {
        close(locked);
        CHECK_FAILS(flock(file, LOCK_EX | LOCK_NB), EWOULDBLOCK);
        DESTROY(buffer->mr);
        CHECK_OK(munmap(pages, SIZE));
        AWAIT(flock(file, LOCK_EX | LOCK_NB) == 0);
    }
}

/* A process loses these when it closes any descriptor of the file. */
static void expect_record_lock(int file)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = rank, .l_len = 1};

    CHECK_OK(fcntl(file, F_OFD_GETLK, &lock));
    CHECK_EQ(lock.l_type, F_WRLCK);
    CHECK_EQ(lock.l_pid, getpid());
}

UNPRIVILEGED(record_locks_of_both_processes_survive)
{
    const struct flock lock = {.l_type = F_WRLCK, .l_start = rank, .l_len = 1};
    const int made = new_memory_file(SIZE);

    only_local_link();

    const int theirs = (int)exchange_number((uint64_t)made);
    const int file = target() ? made : open_again(peer_pid(), theirs);

    CHECK_OK(fcntl(file, F_SETLK, &lock));
    uint8_t *pages = target() ? mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, file, 0) : NULL;
    struct buffer *buffer = use_mapped(pages, SIZE);
    expect_record_lock(file);
    if (target()) {
        const struct mapping mapping = mapping_at(pages);

        DESTROY(buffer->mr);
        CHECK_OK(munmap(pages, SIZE));
        AWAIT(!maps_same_file(peer_pid(), &mapping));
    }
    MEET();
    destroy_all(KIND_MR);
    expect_record_lock(file);
}

static int lowest_path_descriptor;

static void count_if_path_descriptor(int fd)
{
    const int flags = fcntl(fd, F_GETFL);

    if (flags < 0 || !(flags & O_PATH))
        return;
    matches++;
    lowest_path_descriptor = fd < lowest_path_descriptor ? fd : lowest_path_descriptor;
    CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static size_t count_path_descriptors(void)
{
    matches = 0;
    lowest_path_descriptor = INT32_MAX;
    proc_entries("/proc/self/fd", count_if_path_descriptor);
    return matches;
}

static void exceed_the_budget(rlim_t limit, size_t budget)
{
    uint8_t *pages[300];
    struct rlimit files;

    only_local_link();
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &files));
    if (files.rlim_max < limit)
        skip("the limit on descriptors is too low");
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, files.rlim_max}));

    const size_t before = count_path_descriptors();
    const size_t others = proc_entries("/proc/self/fd", NULL) - before;
    for (size_t i = 0; i < ar_countof(pages); i++)
        pages[i] = map_shared(i % 2 ? SHARED_ANONYMOUS : SHARED_CLOSED_MEMFD, dev.page, NULL, NULL);
    CHECK(count_path_descriptors() <= budget);
    CHECK(lowest_path_descriptor >= LOW_NUMBERS);
    CHECK_EQ(proc_entries("/proc/self/fd", NULL) - matches, others);

    /* Memory for which no descriptor was left takes another way. */
    struct buffer *buffer = buffer_over(pages[ar_countof(pages) - 1], dev.page, 0);
    register_buffer(buffer, FULL_ACCESS);
    CHECK_ALIVE(CONNECT(.buffer = buffer));
    DESTROY(buffer->mr);
    forget_buffer(buffer);

    for (size_t i = 0; i < ar_countof(pages); i++)
        CHECK_OK(munmap(pages[i], dev.page));
    CHECK_EQ(count_path_descriptors(), before);
    try_kind(SHARED_ANONYMOUS, SIZE);
}

UNPRIVILEGED(descriptors_stay_within_a_sixteenth_of_the_limit)
{
    exceed_the_budget(512, 32);
}

UNPRIVILEGED(descriptors_stay_within_256)
{
    exceed_the_budget(8192, 256);
}

static void store_in_child(void *pages)
{
    write_pattern(pages, SIZE, 9, 0);
}

/* Whatever the library puts behind it, so that peers can map it. */
SOLO(anonymous_memory_acts_as_ever)
{
    struct rlimit before;

    /* The limit is on files, and the kernel does not count this memory as one. */
    CHECK_OK(getrlimit(RLIMIT_FSIZE, &before));
    for (int limited = 0; limited < 2; limited++) {
        if (limited)
            CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1, before.rlim_max}));
        uint8_t *pages = mmap(NULL, SIZE - 1, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        CHECK_OK(setrlimit(RLIMIT_FSIZE, &before));
        CHECK(pages != MAP_FAILED);
        CHECK(pages[0] == 0 && memcmp(pages, pages + 1, SIZE - 1) == 0);
        expect_child_success(start_child(store_in_child, pages));
        CHECK_OK(madvise(pages, SIZE, MADV_DONTNEED));
        CHECK_PATTERN(pages, SIZE, 9, 0);
        CHECK_OK(madvise(pages, SIZE, MADV_REMOVE));
        CHECK(pages[0] == 0 && memcmp(pages, pages + 1, SIZE - 1) == 0);
        CHECK_OK(mprotect(pages, SIZE, PROT_READ));
        CHECK_OK(munmap(pages, SIZE));
    }
    CHECK_FAILS(mmap(NULL, 0, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), EINVAL);
}
