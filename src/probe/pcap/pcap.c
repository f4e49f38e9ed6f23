/*
 * A kill or a full disk cuts a write short, but only where a page of the file ends. So a record
 * that crosses pages is not appended. The file grows by blanks, each of which ends with its page.
 * One header then joins them, the packet is written behind it, and the real header comes last.
 *
 * A writer only changes bytes that it appended or found while alone, and only shortens the file
 * while it keeps all others out. So one that was stopped at any point can go on later.
 */
#include "probe/pcap/pcap.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/fault.h"
#include "base/sys.h"
#include "probe/pcap/private_file.h"

enum {
    PAGE_BYTES = 4096, /* larger pages are multiples */
    RECORD_BYTES = sizeof(struct ar_pcap_record),
    MIN_BLANK_BYTES = RECORD_BYTES + 40, /* as the shortest packet, for readers that insist */
    MAX_SPARE_BYTES = 4 * MIN_BLANK_BYTES,
    MAX_GROWTH_BYTES = sizeof(struct ar_pcap_entry) + MAX_SPARE_BYTES,
    MAX_BLANKS = MAX_GROWTH_BYTES / PAGE_BYTES + 2,
    MAX_TRIES = 4,
};
_Static_assert((int)AR_PCAP_SEATS <= AR_PCAP_BLANK_TAGS, "a blank's tag is its writer's seat");

/* The file as a writer with a seat finds it. */
struct view {
    uint64_t size;
    uint64_t start;  /* of the next record; from here to `size` there is one spare blank */
    uint32_t others; /* the writers that may be at work too */
};

/* A signal handler must not leave with a seat, and SIGXFSZ must not reach the program. */
static uint64_t block_signals(void)
{
    const uint64_t blocked = AR_ASYNC_SIGNALS;
    uint64_t before = 0;

    ar_sys_sigmask(SIG_BLOCK, &blocked, &before);
    return before;
}

static void restore_signals(uint64_t before, int error)
{
    const uint64_t raised = AR_SIGNAL_BIT(SIGXFSZ);

    if (error == EFBIG)
        syscall(SYS_rt_sigtimedwait, &raised, NULL, &(struct timespec){0}, sizeof(raised));
    ar_sys_sigmask(SIG_SETMASK, &before, NULL);
}

static bool measure(const struct ar_pcap *pcap, int fd, uint64_t *size)
{
    struct stat status;

    if (syscall(SYS_fstat, fd, &status) || status.st_dev != pcap->device ||
        status.st_ino != pcap->inode)
        return false;
    *size = (uint64_t)status.st_size;
    return true;
}

static int write_at(const struct ar_pcap *pcap, const void *data, size_t length, uint64_t offset)
{
    errno = ENOSPC;
    return syscall(SYS_pwrite64, pcap->fd, data, length, offset) == (ssize_t)length ? 0 : errno;
}

/* Cuts the file off after the last packet, unless it has grown or another writer is at work. */
static bool shorten(const struct ar_pcap *pcap, uint64_t expected_size)
{
    uint64_t size = 0;

    return ar_pcap_seats_take_all(pcap->fd) && measure(pcap, pcap->fd, &size) &&
           size == expected_size && !syscall(SYS_ftruncate, pcap->fd, pcap->end);
}

static enum ar_pcap_tail catch_up(struct ar_pcap *pcap, uint64_t size)
{
    const enum ar_pcap_tail tail = ar_pcap_scan(pcap->fd, &pcap->end, size);

    if (tail != AR_PCAP_DAMAGE && tail != AR_PCAP_TORN)
        return tail;
    /* Our place may be wrong: the user may have emptied the file, which others filled again. */
    pcap->end = AR_PCAP_HEADER_BYTES;
    return ar_pcap_scan(pcap->fd, &pcap->end, size);
}

/* With a seat. A writer that is alone also clears away what a killed one has left. */
static int look(struct ar_pcap *pcap, struct view *view)
{
    uint64_t earlier_size = 0;

    if (!measure(pcap, pcap->append_fd, &earlier_size))
        return EBADF;
    view->others = ar_pcap_seats_count_others(pcap->fd);
    if (!measure(pcap, pcap->fd, &view->size))
        return EBADF;
    view->others += view->size != earlier_size;
    if (view->size < AR_PCAP_HEADER_BYTES) {
        if (!ar_pcap_write_header(pcap->fd))
            return errno;
        pcap->end = view->size = AR_PCAP_HEADER_BYTES;
    }
    view->start = view->size;
    if (view->others)
        return 0;

    const enum ar_pcap_tail tail = catch_up(pcap, view->size);
    if (tail == AR_PCAP_DAMAGE)
        return EBADMSG;
    if (tail == AR_PCAP_ONE_BLANK && view->size - pcap->end <= MAX_SPARE_BYTES)
        view->start = pcap->end;
    else if (tail != AR_PCAP_NOTHING && !shorten(pcap, view->size))
        return EAGAIN;
    else
        view->start = view->size = pcap->end;
    return 0;
}

static uint64_t page_end(uint64_t offset)
{
    return (offset / PAGE_BYTES + 1) * PAGE_BYTES;
}

/* A file that ends here could not grow by a blank that ends with the page. */
static bool is_dead_end(uint64_t size)
{
    return page_end(size) - size < MIN_BLANK_BYTES;
}

static bool can_grow(uint64_t from, uint64_t to)
{
    const uint64_t in_last_page = to % PAGE_BYTES;

    return to == from || (to >= from + MIN_BLANK_BYTES && !is_dead_end(to) &&
                          (!in_last_page || in_last_page >= MIN_BLANK_BYTES));
}

/* The size for a record that ends at `end`: exactly that, or with a spare blank after it. */
static uint64_t choose_size(const struct view *view, uint64_t end)
{
    const bool is_in_one_page = view->start == view->size && end <= page_end(view->size);

    if (view->others || (is_in_one_page && !is_dead_end(end)) || can_grow(view->size, end))
        return end;

    uint64_t size = ar_max(end + MIN_BLANK_BYTES, view->size);
    while (!can_grow(view->size, size))
        size++;
    return size;
}

static int check_room(const struct ar_pcap *pcap, const struct view *view, uint64_t size)
{
    /* Each other writer may have checked the size already, and be about to append. */
    const uint64_t most = size + (uint64_t)view->others * MAX_GROWTH_BYTES;
    struct rlimit limit;

    if (pcap->limit && most > pcap->limit)
        return ERANGE;
    /* The kernel would cut the write at this limit, in the middle of a page. */
    return !getrlimit(RLIMIT_FSIZE, &limit) && most > limit.rlim_cur ? EFBIG : 0;
}

static int append_blanks(const struct ar_pcap *pcap, uint64_t from, uint64_t to)
{
    static uint8_t zeros[PAGE_BYTES + 2 * RECORD_BYTES];
    struct ar_pcap_record blanks[MAX_BLANKS];
    struct iovec parts[2 * MAX_BLANKS];
    size_t count = 0;

    for (uint64_t at = from, next = 0; at < to; at = next, count++) {
        next = page_end(at + RECORD_BYTES - 1);
        if (next + RECORD_BYTES > to)
            next = to;
        blanks[count] = ar_pcap_blank(next - at, pcap->seat.number);
        parts[2 * count] = (struct iovec){&blanks[count], RECORD_BYTES};
        parts[2 * count + 1] = (struct iovec){zeros, blanks[count].stored_bytes};
    }
    errno = ENOSPC;
    return syscall(SYS_writev, pcap->append_fd, parts, 2 * count) == (ssize_t)(to - from) ? 0
                                                                                          : errno;
}

/* Grows the file to `size`. If another writer came between, the view moves to our blanks. */
static int grow(const struct ar_pcap *pcap, struct view *view, uint64_t size)
{
    const uint64_t growth = size - view->size;
    const int error = append_blanks(pcap, view->size, size);
    struct ar_pcap_record found;

    if (error)
        return error;
    view->size = (uint64_t)syscall(SYS_lseek, pcap->append_fd, 0L, SEEK_CUR);
    if (view->size == size)
        return 0;
    view->start = view->size - growth;
    view->others++;

    /* Parent and child share the descriptor's position, so it may be the other's. */
    const struct ar_pcap_record ours = ar_pcap_blank(RECORD_BYTES, pcap->seat.number);
    return syscall(SYS_pread64, pcap->fd, &found, sizeof(found), view->start) == sizeof(found) &&
                   found.seconds == ours.seconds && found.nanoseconds == ours.nanoseconds
               ? 0
               : EAGAIN;
}

/* Turns the view's blanks into the packet, and a spare blank if there is more room. */
static int fill(const struct ar_pcap *pcap, const struct view *view, struct ar_pcap_entry *entry)
{
    const struct ar_pcap_record record = entry->record;
    const size_t length = RECORD_BYTES + record.stored_bytes;
    const uint64_t room = view->size - view->start;

    if (room != length && room < length + RECORD_BYTES)
        return EAGAIN;
    entry->record = ar_pcap_blank(room, pcap->seat.number);
    int error = write_at(pcap, entry, length, view->start);
    entry->record = record;
    if (!error && room > length) {
        const struct ar_pcap_record spare = ar_pcap_blank(room - length, pcap->seat.number);

        error = write_at(pcap, &spare, sizeof(spare), view->start + length);
    }
    return error ?: write_at(pcap, &record, sizeof(record), view->start);
}

static int try_append(struct ar_pcap *pcap, struct ar_pcap_entry *entry)
{
    const size_t length = RECORD_BYTES + entry->record.stored_bytes;
    struct view view;
    int error = look(pcap, &view);

    if (error)
        return error;

    const uint64_t size = choose_size(&view, view.start + length);
    if ((error = check_room(pcap, &view, size)))
        return error;
    if (view.start == view.size && size == view.size + length && size <= page_end(view.size)) {
        errno = ENOSPC;
        return ar_sys_write(pcap->append_fd, entry, length) == (ssize_t)length ? 0 : errno;
    }
    if ((size > view.size && (error = grow(pcap, &view, size))) ||
        (error = fill(pcap, &view, entry)) || view.others)
        return error;
    pcap->end = view.start + length;
    if (pcap->end < view.size && !is_dead_end(pcap->end))
        shorten(pcap, view.size);
    return 0;
}

static void remove_spare(struct ar_pcap *pcap)
{
    struct view view;

    if (!look(pcap, &view) && view.start < view.size)
        shorten(pcap, view.size);
}

/* Without a seat, since it may take long. What it mistakes, catch_up() puts right. */
static void read_ahead(struct ar_pcap *pcap)
{
    uint64_t size = 0;

    if (measure(pcap, pcap->fd, &size))
        ar_pcap_scan(pcap->fd, &pcap->end, size);
}

int ar_pcap_append(struct ar_pcap *pcap, struct ar_pcap_entry *entry)
{
    const uint64_t signals = block_signals();
    int error = EAGAIN;

    if (ar_pcap_seat_take(pcap->fd, &pcap->seat)) {
        for (uint32_t i = 0; i < MAX_TRIES && error == EAGAIN; i++)
            error = try_append(pcap, entry);
        if (error)
            remove_spare(pcap);
        ar_pcap_seats_leave(pcap->fd);
    }
    restore_signals(signals, error);
    return error;
}

void ar_pcap_trim(struct ar_pcap *pcap)
{
    uint64_t size = 0;

    if (!ar_pcap_is_open(pcap) || !measure(pcap, pcap->fd, &size) || size <= pcap->end)
        return;
    read_ahead(pcap);

    const uint64_t signals = block_signals();
    if (ar_pcap_seat_take(pcap->fd, &pcap->seat)) {
        remove_spare(pcap);
        ar_pcap_seats_leave(pcap->fd);
    }
    restore_signals(signals, 0);
}

/* With a seat. Beside another writer nothing can be mended, so the file must be whole already. */
static int inspect(struct ar_pcap *pcap)
{
    struct view view;
    const int error = look(pcap, &view);

    if (error || !view.others)
        return error;

    const enum ar_pcap_tail tail = catch_up(pcap, view.size);
    return tail == AR_PCAP_DAMAGE ? EBADMSG : tail == AR_PCAP_TORN ? EAGAIN : 0;
}

static int prepare(struct ar_pcap *pcap)
{
    const uint64_t signals = block_signals();
    int error = EAGAIN;

    read_ahead(pcap);
    /* A writer that keeps all others out has seen the file whole. */
    if (!ar_pcap_seat_take(pcap->fd, &pcap->seat))
        error = 0;
    /* A record that another is writing can look wrong for a moment. */
    for (uint32_t i = 0; i < MAX_TRIES && (error == EAGAIN || error == EBADMSG); i++)
        error = inspect(pcap);
    ar_pcap_seats_leave(pcap->fd);
    restore_signals(signals, error);
    return error;
}

static const char *open_descriptors(struct ar_pcap *pcap, const char *path)
{
    const char *problem = NULL;
    struct stat status;

    if ((pcap->fd = ar_private_file_open(path, O_RDWR, &problem)) < 0 ||
        (pcap->append_fd = ar_private_file_open(path, O_WRONLY | O_APPEND, &problem)) < 0)
        return problem;
    if (syscall(SYS_fstat, pcap->fd, &status))
        return strerror(errno);
    pcap->device = status.st_dev;
    pcap->inode = status.st_ino;
    if (!ar_pcap_is_open(pcap))
        return "it was replaced while it was opened";
    if (!ar_pcap_has_header(pcap->fd))
        return "it holds something other than a capture by anyrdma";
    return ar_private_file_restrict(pcap->fd, path) ? NULL
                                                    : "its file system lets other users read it";
}

bool ar_pcap_open(struct ar_pcap *pcap, const char *path, uint64_t limit, struct ar_phrase *problem)
{
    *pcap = (struct ar_pcap){.append_fd = -1, .limit = limit, .end = AR_PCAP_HEADER_BYTES};

    const char *refusal = open_descriptors(pcap, path);
    const int error = refusal ? 0 : prepare(pcap);

    if (!refusal && !error)
        return true;
    if (error == EBADMSG || error == EAGAIN)
        snprintf(problem->text, sizeof(problem->text),
                 "it is damaged after its first %" PRIu64 " bytes: move it away, or truncate it",
                 pcap->end);
    else
        snprintf(problem->text, sizeof(problem->text), "%s", refusal ?: strerror(error));
    ar_pcap_close(pcap);
    return false;
}

bool ar_pcap_is_open(const struct ar_pcap *pcap)
{
    uint64_t size = 0;

    return measure(pcap, pcap->fd, &size) && measure(pcap, pcap->append_fd, &size);
}

void ar_pcap_close(struct ar_pcap *pcap)
{
    ar_sys_close(pcap->fd);
    ar_sys_close(pcap->append_fd);
    pcap->fd = pcap->append_fd = -1;
}
