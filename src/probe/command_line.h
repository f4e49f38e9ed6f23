/* The words with which a process was started, by which a fault tells it from others. */
#pragma once

#include "base/compiler.h"

struct ar_command_line {
    char words[2048]; /* as many as fit, each ending in a zero byte; the first has no folder */
    uint32_t size;
};

#define ar_command_line_for_each(word, line)                                        \
    for (const char *(word) = (line)->words; (word) < (line)->words + (line)->size; \
         (word) += strlen(word) + 1)

/* This process's. */
void ar_command_line_read(struct ar_command_line *line);

/* `hash` is the word's ar_fault_hash(). */
bool ar_command_line_has(const struct ar_command_line *line, uint64_t hash);

bool ar_command_line_equals(const struct ar_command_line *one, const struct ar_command_line *other);
