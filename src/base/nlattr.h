/* Writing and reading netlink's attributes. */
#pragma once

#include <linux/netlink.h>

#include "base/compiler.h"

/* Starts as zeros, and grows. Once memory has run out it takes nothing more. `data` is freed. */
struct ar_nl_buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool has_failed;
};

/* Each pads what it adds to four bytes. */
void ar_nl_append(struct ar_nl_buffer *buffer, const void *data, size_t size);
void ar_nl_put(struct ar_nl_buffer *buffer, uint16_t type, const void *data, size_t size);
void ar_nl_put_u8(struct ar_nl_buffer *buffer, uint16_t type, uint8_t value);
void ar_nl_put_u32(struct ar_nl_buffer *buffer, uint16_t type, uint32_t value);
void ar_nl_put_u64(struct ar_nl_buffer *buffer, uint16_t type, uint64_t value);
void ar_nl_put_string(struct ar_nl_buffer *buffer, uint16_t type, const char *text);

/* An attribute that holds those which are put in between. The result is `start` for its end. */
size_t ar_nl_begin_nest(struct ar_nl_buffer *buffer, uint16_t type);
void ar_nl_end_nest(struct ar_nl_buffer *buffer, size_t start);

/* Bytes that may come from anywhere: a run of attributes, or the value of one. */
struct ar_nl_span {
    const char *data; /* NULL for an attribute that is absent */
    size_t size;
};

/* Takes the first attribute off `rest`. False at the end, or if it is malformed. */
bool ar_nl_next(struct ar_nl_span *rest, uint16_t *type, struct ar_nl_span *value);
struct ar_nl_span ar_nl_find(struct ar_nl_span attributes, uint16_t type);

/* False unless the attribute is there, and has this size. */
bool ar_nl_get(struct ar_nl_span attributes, uint16_t type, void *value, size_t size);
bool ar_nl_has_string(struct ar_nl_span attributes, uint16_t type, const char *text);

/* Takes the first message off `rest`. False at the end, or if it is malformed. */
bool ar_nl_next_message(struct ar_nl_span *rest, struct nlmsghdr *header,
                        struct ar_nl_span *payload);
