/* Makes a program's bytes harmless in JSON, in XML and on a terminal. */
#pragma once

#include <stdio.h>

#include "base/compiler.h"

/* The length of the first character, or 0 if it is not UTF-8 or would do more than show. */
size_t ar_text_harmless_length(const char *bytes, size_t size);

/* A new string, with \xNN for each byte that is not harmless. */
char *ar_text_tame(const char *bytes, size_t size);
char *ar_text_tame_string(const char *string);

/* A string that is written as a file. These exit if there is no memory. */
struct ar_text {
    FILE *out;
    char *string;
    size_t size;
};

FILE *ar_text_begin(struct ar_text *text);
char *ar_text_end(struct ar_text *text); /* to be freed */
