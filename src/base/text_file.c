#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/sys.h"

#define KEY_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-"

enum {
    MAX_BYTES = 1 << 20,
    SHORTEST_KEY = 5, /* the bytes of CJK text in UTF-16 often look like a shorter one */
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

/* Whether the bytes hold "KEY:" or "KEY =" in an 8-bit encoding. */
static bool has_8_bit_key(const char *bytes, size_t size)
{
    for (const char *at = bytes; at < bytes + size; at++) {
        const size_t length = strspn(at, KEY_LETTERS);

        at += length;
        if (length >= SHORTEST_KEY && strspn(at + strspn(at, " \t"), ":="))
            return true;
    }
    return false;
}

/* Whether ASCII in the other byte order shows: two characters in a row with a low byte of zero. */
static bool has_swapped_bytes(const char *bytes, size_t size, bool is_big_endian)
{
    for (size_t low = is_big_endian; low + 2 < size; low += 2)
        if (!bytes[low] && !bytes[low + 2])
            return true;
    return false;
}

/*
 * Converts the UTF-16 lines of a file that starts with a byte-order mark. Line by line, since
 * `echo KEY: VALUE >>FILE` puts 8-bit lines among them, which iconv would turn into CJK. From a
 * line that is neither, the rest stays as it is. `bytes` ends in zeros. Returns the length.
 */
static size_t decode(char *bytes, size_t size, char *text)
{
    const bool is_big_endian = !memcmp(bytes, "\xfe\xff", 2);
    const bool has_mark = is_big_endian || !memcmp(bytes, "\xff\xfe", 2);
    iconv_t converter =
        has_mark ? iconv_open("UTF-8", is_big_endian ? "UTF-16BE" : "UTF-16LE") : (iconv_t)-1;
    size_t room = 2 * size;
    char *out = text;

    if ((intptr_t)converter == -1)
        return (size_t)((char *)mempcpy(text, bytes, size) - text);
    for (char *line = bytes; line < bytes + size;) {
        const bool is_wide = !line[!is_big_endian] || !memcmp(line, bytes, 2);
        const char *newline = is_wide && is_big_endian ? "\0\n" : "\n\0";
        const char *end = memmem(line, (size_t)(bytes + size - line), newline, 1 + is_wide);
        size_t left = (size_t)((end ? end + 1 + is_wide : bytes + size) - line);

        if (is_wide && left % 2 == 0 && !has_8_bit_key(line, left) &&
            !has_swapped_bytes(line, left, is_big_endian))
            iconv(converter, &line, &left, &out, &room);
        /* A lone LF before a zero may be a line end in the other byte order. */
        if (memchr(line, 0, left + (left == 1)))
            left = (size_t)(bytes + size - line);
        out = mempcpy(out, line, left);
        line += left;
    }
    iconv_close(converter);
    return (size_t)(out - text);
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
