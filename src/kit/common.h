/* What the kit's parts share: error messages, and structs that may grow. */
#pragma once

#include <anyrdma/common.h>
#include <errno.h>

#include "base/clock.h"
#include "base/compiler.h"

#define AR_MESSAGE_SIZE 256

/* Sets the thread's message, in which %m stands for `error`, and returns that negated. */
AR_PRINTF(2, 3) AR_COLD int ar_set_error(int error, const char *format, ...);

/* Tells the compiler and the analyser that a failure is never taken for success. */
static inline int ar_negative(int status)
{
    return status < 0 ? status : -EIO;
}

/* Both have the value -error. The second adds the error's text to the message. */
#define ar_fail(error, ...) (ar_set_error(error, __VA_ARGS__), -(error))
#define ar_fail_system(error, format, ...) \
    ar_negative(ar_set_error(error, format ": %m", ##__VA_ARGS__))

/* Whether `status` says that this process or its host has run out of something. */
static inline bool ar_is_shortage(int status)
{
    return status == -EMFILE || status == -ENFILE || status == -ENOMEM || status == -ENOBUFS ||
           status == -ENOSPC;
}

/* Returns -EAGAIN, cheaply enough for a polling loop. */
int ar_fail_again(void);

/* Reads a caller's options, which may be NULL, older or newer, into this version's struct. */
int ar_struct_import(void *ours, size_t our_size, const void *theirs);
void ar_struct_export(void *theirs, size_t their_size, const void *ours, size_t our_size);

int ar_check_flags(uint32_t flags, uint32_t known);
int ar_check_range(const char *name, uint64_t value, uint64_t least, uint64_t most);
int ar_set_nonblocking(int fd);
const char *ar_qp_type_name(uint32_t type);
