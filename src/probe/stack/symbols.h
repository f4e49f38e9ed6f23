/* Names for the addresses in a call stack. Safe on any thread, also inside an engine. */
#pragma once

#include "base/value.h"

/* Its strings are valid during the visit. */
struct ar_place {
    const char *function; /* NULL if the file is stripped and does not export it */
    const char *source;   /* NULL without debugging information */
    int line;
    const char *file; /* the path of the program or the library; "?" for generated code */
    uintptr_t offset; /* of the call, as addr2line takes it */
};

typedef bool ar_place_visitor(const struct ar_place *place, void *argument);

/*
 * Visits the place of a call, and then those where its function was inlined, until `visit` returns
 * false. Returns false if it did.
 */
bool ar_symbols_visit(uintptr_t return_address, ar_place_visitor *visit, void *argument);

/* Only `file` and `offset`, which cost far less than the rest. */
struct ar_place ar_symbols_locate(uintptr_t return_address);

/* Such as "send_reply at server.c:42", or "poll_loop in libstore.so.1+0x2f41". */
struct ar_phrase ar_place_describe(const struct ar_place *place);
