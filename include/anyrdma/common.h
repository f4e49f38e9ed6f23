/*
 * Conventions of libanyrdma.
 *
 * Errors. A function that can fail returns a negative errno value, and anyrdma_error_message()
 * then names the cause. A constructor that fails has undone all its work and set its result to
 * NULL. Destructors accept NULL. The library never prints, exits or raises a signal.
 *
 * Options. An options struct starts with `struct_size`, which the caller sets to the struct's size.
 * A field left at zero takes its default, and NULL stands for all defaults. Later versions only
 * append fields. What is set is obeyed or refused. A field or flag that is set but unknown to this
 * library gives -EOPNOTSUPP.
 *
 * Results. A function that fills a struct takes its size, and zeroes fields it does not know.
 *
 * Time-outs are in milliseconds: 0 does not wait, and ANYRDMA_FOREVER has no limit. A call whose
 * time runs out returns -EAGAIN and can be repeated. Signals do not end a wait.
 *
 * The library has no threads. Any thread may fork. The child has neither the library's sockets nor
 * its registered memory, and must not use inherited objects; destroying one does nothing.
 */
#ifndef ANYRDMA_COMMON_H
#define ANYRDMA_COMMON_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define ANYRDMA_API extern "C" __attribute__((visibility("default")))
#else
#define ANYRDMA_API extern __attribute__((visibility("default")))
#endif

#define ANYRDMA_FOREVER (-1)

/* The version of the library in use, such as "1.2.3". Thread-safe. */
ANYRDMA_API const char *anyrdma_version(void);

/*
 * One line that explains the calling thread's latest failure. Like errno, it has meaning only
 * straight after a call that failed. The wording is not stable. Thread-safe.
 */
ANYRDMA_API const char *anyrdma_error_message(void);

#endif
