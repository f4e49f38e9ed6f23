#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/sys.h"

enum {
    MAX_BYTES = 1 << 20,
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

static size_t count_separators(const char *text, size_t size)
{
    size_t count = 0;

    while (size--)
        count += text[size] == ':' || text[size] == '=';
    return count;
}

/*
 * Converts a file that is UTF-16 throughout, and returns the length. Any other stays as it is: also
 * one to which `echo KEY: VALUE >>FILE` has added 8-bit lines, whose keys would turn into CJK.
 */
static size_t decode(const char *bytes, size_t size, char *text)
{
    if (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)) {
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        char *in = (char *)bytes;
        char *out = text;
        size_t left = size;
        size_t room = 2 * size;

        if ((intptr_t)converter != -1) {
            iconv(converter, &in, &left, &out, &room);
            iconv_close(converter);
        }
        const size_t length = (size_t)(out - text);
        if (!left && count_separators(text, length) == count_separators(bytes, size))
            return length;
    }
    memcpy(text, bytes, size);
    return size;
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
