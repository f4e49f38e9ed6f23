#include "kit/common.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define MAX_STRUCT_SIZE 4096

static _Thread_local struct {
    bool timed_out;
    char text[AR_MESSAGE_SIZE];
} latest;

const char *anyrdma_version(void)
{
    return ANYRDMA_VERSION;
}

const char *anyrdma_error_message(void)
{
    return latest.timed_out ? "nothing happened in the time allowed" : latest.text;
}

int ar_set_error(int error, const char *format, ...)
{
    char text[AR_MESSAGE_SIZE]; /* an argument may be the previous message */
    va_list arguments;

    /* Some providers return -1 or a negated value where the manual promises an errno. */
    if (error < 0)
        error = error == -1 ? errno : -error;
    errno = error = error ? error : EIO;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    memcpy(latest.text, text, sizeof(text));
    latest.timed_out = false;
    return -error;
}

int ar_fail_again(void)
{
    latest.timed_out = true;
    return -EAGAIN;
}

int ar_struct_import(void *ours, size_t our_size, const void *theirs)
{
    size_t their_size;

    memset(ours, 0, our_size);
    if (!theirs)
        return 0;
    memcpy(&their_size, theirs, sizeof(their_size));
    if (their_size < sizeof(their_size) || their_size > MAX_STRUCT_SIZE)
        return ar_fail(EINVAL, "struct_size is %zu: set it to the size of the struct", their_size);
    for (size_t i = our_size; i < their_size; i++) {
        if (((const uint8_t *)theirs)[i])
            return ar_fail(EOPNOTSUPP, "the option at offset %zu is unknown to libanyrdma %s", i,
                           ANYRDMA_VERSION);
    }
    memcpy(ours, theirs, ar_min(our_size, their_size));
    return 0;
}

void ar_struct_export(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, ar_min(our_size, their_size));
}

int ar_check_flags(uint32_t flags, uint32_t known)
{
    if (flags & ~known)
        return ar_fail(EOPNOTSUPP, "the bits %#x of a flags or reserved field are unknown",
                       flags & ~known);
    return 0;
}

int ar_check_range(const char *name, uint64_t value, uint64_t least, uint64_t most)
{
    if (value < least || value > most)
        return ar_fail(EINVAL, "%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64, name,
                       value, least, most);
    return 0;
}

int ar_set_nonblocking(int fd)
{
    if (ioctl(fd, FIONBIO, &(int){1}))
        return ar_fail_system(errno, "cannot make descriptor %d non-blocking", fd);
    return 0;
}

const char *ar_qp_type_name(uint32_t type)
{
    static const char *const names[] = {
        [IBV_QPT_RC] = "RC", [IBV_QPT_UC] = "UC", [IBV_QPT_UD] = "UD"};

    return type < ar_countof(names) && names[type] ? names[type] : "such";
}
