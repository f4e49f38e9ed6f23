#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/sys.h"

enum {
    MAX_BYTES = 1 << 20
};

/* Stops one byte past the limit, so that endless input ends too. */
static ssize_t read_bytes(const char *path, char *bytes)
{
    const int fd = ar_sys_open(path, O_RDONLY | O_NOCTTY);
    ssize_t size = 0;
    ssize_t got = fd < 0 ? -1 : 1;

    for (; got > 0 && size <= MAX_BYTES; size += got)
        got = TEMP_FAILURE_RETRY(ar_sys_read(fd, bytes + size, MAX_BYTES + 1 - (size_t)size));
    ar_sys_close(fd);
    return got < 0 ? -1 : size;
}

/* Returns the length of `text`. `bytes` has zeros after its end. */
static size_t decode(char *bytes, size_t size, char *text)
{
    const char *end = bytes + size;
    char *out = text;
    const char *last_zero = memrchr(bytes, 0, size);

    if (last_zero && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2))) {
        /* `echo KEY: VALUE >>FILE` leaves 8-bit lines after the UTF-16, and those have no zeros. */
        size_t left = strpbrk(last_zero + 1, ":=") ? ar_align_up(last_zero + 1 - bytes, 2) : size;
        size_t room = 2 * size;
        iconv_t converter = iconv_open("UTF-8", "UTF-16");

        if ((intptr_t)converter != -1) {
            iconv(converter, &bytes, &left, &out, &room);
            iconv_close(converter);
        }
    }
    memcpy(out, bytes, (size_t)(end - bytes));
    return (size_t)((out - text) + (end - bytes));
}

/* Returns the new length. */
static size_t normalize(char *text, size_t size)
{
    static const char *const changes[][2] = {
        {"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}, {"\u202f", " "}, {"\ufeff", " "}};
    size_t length = 0;

    for (const char *at = text; at < text + size; at++) {
        char letter = *at;

        for (size_t i = 0; i < ar_countof(changes); i++) {
            if (letter == *changes[i][0] && !strncmp(at, changes[i][0], strlen(changes[i][0]))) {
                at += strlen(changes[i][0]) - 1;
                letter = *changes[i][1];
                break;
            }
        }
        text[length++] = letter;
    }
    text[length] = '\0';
    return length;
}

char *ar_text_file_read(const char *path, size_t *length, const char **problem)
{
    char *bytes = calloc(1, MAX_BYTES + 2);
    const ssize_t size = bytes ? read_bytes(path, bytes) : -1;
    char *text = size < 0 || size > MAX_BYTES ? NULL : calloc(2, (size_t)size + 1);

    if (text)
        *length = normalize(text, decode(bytes, (size_t)size, text));
    else
        *problem = size > MAX_BYTES ? "it is larger than the limit of 1 MiB" : strerror(errno);
    free(bytes);
    return text;
}
