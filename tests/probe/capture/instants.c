/*
 * Looks at a capture at each instant at which its writer can die or stop: around each system call,
 * and wherever a write passes from one page to the next.
 */
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/compiler.h"
#include "base/sys.h"
#include "harness/check.h"
#include "probe/pcap/pcap.h"

enum {
    PAGE = 4096,
    RECORD = sizeof(struct ar_pcap_record),
    SHORTEST = 40,
    LONGEST = 4156,
};

static struct ar_pcap pcap;
static int memory_fd;
static uint8_t contents[16 * PAGE];
static void (*at_instant)(bool is_within_write);
static int instants_left;
static int fatal_signal;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
long __real_syscall(long number, ...);
long __wrap_syscall(long number, ...);

static uint64_t file_size(void)
{
    return (uint64_t)lseek(memory_fd, 0, SEEK_END);
}

/* On a descriptor with O_APPEND, `at` only says where the pages end. */
static long write_by_pages(int fd, const uint8_t *data, size_t length, uint64_t at)
{
    for (size_t done = 0; done < length;) {
        const size_t part = ar_min(length - done, PAGE - (at + done) % PAGE);

        if (done)
            at_instant(true);
        CHECK((fd == pcap.append_fd
                   ? write(fd, data + done, part)
                   : pwrite(fd, data + done, part, (off_t)(at + done))) == (ssize_t)part);
        done += part;
    }
    return (long)length;
}

static long append_by_pages(int fd, const struct iovec *parts, long count)
{
    uint8_t data[2 * PAGE];
    uint8_t *end = data;

    for (long i = 0; i < count; i++)
        end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
    return write_by_pages(fd, data, (size_t)(end - data), file_size());
}

__attribute__((no_sanitize("address"))) long __wrap_syscall(long number, ...)
{
    long word[6];
    va_list list;

    va_start(list, number);
    for (size_t i = 0; i < ar_countof(word); i++)
        word[i] = va_arg(list, long);
    va_end(list);
    if (at_instant) {
        at_instant(false);
        if (number == SYS_writev)
            return append_by_pages((int)word[0], (const struct iovec *)word[1], word[2]);
        if (number == SYS_write || number == SYS_pwrite64)
            return write_by_pages((int)word[0], (const uint8_t *)word[1], (size_t)word[2],
                                  number == SYS_write ? file_size() : (uint64_t)word[3]);
    }
    return __real_syscall(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* A packet is one letter, repeated. */
static int append(char letter, uint32_t length)
{
    struct ar_pcap_entry entry = {.record = {(uint32_t)letter, 0, length, length}};

    memset(entry.data, letter, length);
    return ar_pcap_append(&pcap, &entry);
}

/* The letters of a file that must be whole, with '.' for a blank. */
static const char *letters(void)
{
    static char found[64];
    const size_t size = (size_t)pread(memory_fd, contents, sizeof(contents), 0);
    size_t count = 0;
    struct ar_pcap_record record;

    for (size_t at = AR_PCAP_HEADER_BYTES; at < size; at += RECORD + record.stored_bytes) {
        const uint8_t *data = contents + at + RECORD;

        CHECK(at + RECORD <= size);
        memcpy(&record, contents + at, RECORD);
        CHECK(at + RECORD + record.stored_bytes <= size && count + 1 < sizeof(found));
        found[count++] = (char)(record.seconds ?: '.');
        /* Half of a header that lies on two pages may be the blank's still. */
        if (record.seconds && at % PAGE <= PAGE - RECORD)
            CHECK(*data == record.seconds && !memcmp(data, data + 1, record.stored_bytes - 1));
    }
    found[count] = '\0';
    return found;
}

static uint32_t count_of(char letter)
{
    uint32_t count = 0;

    for (const char *found = letters(); *found; found++)
        count += *found == letter;
    return count;
}

/* Starts afresh, with one packet that ends at `end`. */
static void begin(uint32_t end)
{
    at_instant = NULL;
    CHECK(!ftruncate(memory_fd, 0));
    CHECK(!append('a', end - AR_PCAP_HEADER_BYTES - RECORD));
}

static void check_whole(bool is_within_write)
{
    (void)is_within_write;
    CHECK(*letters() == 'a');
}

static void is_whole_wherever_packets_lie(void)
{
    static const uint32_t lengths[] = {SHORTEST, 48, 100, 1084, PAGE - RECORD, LONGEST};

    for (uint32_t end = 200; end < 200 + PAGE; end += 4) {
        for (size_t i = 0; i < ar_countof(lengths); i++) {
            begin(end);
            at_instant = check_whole;
            CHECK(!append('b', lengths[i]) && !append('c', lengths[i]));
            ar_pcap_trim(&pcap);
            CHECK(!strcmp(letters(), "abc") && file_size() == end + 2 * (RECORD + lengths[i]));
        }
    }
}

static void count_down(bool is_within_write)
{
    /* A stop waits for the end of a write. */
    if ((!is_within_write || fatal_signal == SIGKILL) && !instants_left--)
        CHECK(!raise(fatal_signal));
}

/* Returns a child that got the signal at that instant of its packet, or 0 if it had fewer. */
static pid_t interrupt_neighbour(int signal, int instant, uint32_t length)
{
    const pid_t child = fork();
    int status;

    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        fatal_signal = signal;
        instants_left = instant;
        at_instant = count_down;
        const int error = append('n', length);
        _exit(error && !(error == ERANGE && pcap.limit));
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child);
    CHECK(!status || (WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status)) == signal);
    return status ? child : 0;
}

static void resume(pid_t child)
{
    int status;

    CHECK(!kill(child, SIGCONT) && waitpid(child, &status, 0) == child && !status);
}

static void goes_on_after_a_kill(uint32_t end, uint32_t length)
{
    for (int instant = 0; begin(end), interrupt_neighbour(SIGKILL, instant, length); instant++) {
        CHECK(count_of('a') == 1 && !append('b', LONGEST));
        ar_pcap_trim(&pcap);
        CHECK(!strcmp(letters(), "ab") || !strcmp(letters(), "anb"));
    }
}

static void goes_on_beside_a_stop(uint32_t end, uint32_t length, uint64_t limit)
{
    pid_t child;

    pcap.limit = limit;
    for (int instant = 0; begin(end), (child = interrupt_neighbour(SIGSTOP, instant, length));
         instant++) {
        struct flock last_seat = {.l_type = F_WRLCK, .l_start = AR_PCAP_SEATS - 1, .l_len = 1};
        uint32_t count = 0;
        int error = 0;

        CHECK(!fcntl(pcap.fd, F_GETLK, &last_seat));
        pcap.seat.was_refused = true; /* saves the wait */
        while (count < 12 && !(error = append('b', 1084)))
            count++;
        CHECK(error == (last_seat.l_type != F_UNLCK ? EAGAIN : limit ? ERANGE : 0));
        CHECK(count_of('b') == count);
        resume(child);
        CHECK(count_of('a') == 1 && count_of('b') == count);
        CHECK(limit ? file_size() <= limit : count_of('n') == 1);
    }
    pcap.limit = 0;
}

int main(void)
{
    /* In mid-page, near a page's end, and such that the next packet ends near one. */
    static const uint32_t ends[] = {1000, PAGE - 8, PAGE - 60, PAGE - 72, PAGE - 100};
    struct ar_phrase problem;
    char path[64];

    memory_fd = memfd_create("capture", 0);
    CHECK(!fchmod(memory_fd, 0600));
    CHECK(snprintf(path, sizeof(path), "/proc/self/fd/%d", memory_fd) > 0);
    CHECK(ar_pcap_open(&pcap, path, 0, &problem));
    is_whole_wherever_packets_lie();
    for (size_t i = 0; i < ar_countof(ends); i++) {
        for (uint32_t length = 48; length <= LONGEST; length += LONGEST - 48) {
            goes_on_after_a_kill(ends[i], length);
            goes_on_beside_a_stop(ends[i], length, 0);
            goes_on_beside_a_stop(ends[i], length, UINT64_C(3) * PAGE);
        }
    }
    return EXIT_SUCCESS;
}
