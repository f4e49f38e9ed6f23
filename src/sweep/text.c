#include "sweep/text.h"

#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

static bool is_harmless(uint32_t code)
{
    static const struct {
        uint32_t first, last;
    } harmful[] = {
        {0x00, 0x08},     {0x0b, 0x1f},     {0x7f, 0x9f}, /* controls, but for tab and line feed */
        {0x202a, 0x202e}, {0x2066, 0x2069},               /* these turn text around */
        {0xd800, 0xdfff}, {0xfffe, 0xffff}, {0x110000, UINT32_MAX}, /* not in XML */
    };

    for (size_t i = 0; i < ar_countof(harmful); i++)
        if (code >= harmful[i].first && code <= harmful[i].last)
            return false;
    return true;
}

size_t ar_text_harmless_length(const char *bytes, size_t size)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t first = (uint8_t)*bytes;

    if (first < 0x80)
        return is_harmless(first);

    const size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
    uint32_t code = first & 0x7fU >> length;
    if (first < 0xc0 || first >= 0xf8 || length > size)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if (((uint8_t)bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | ((uint8_t)bytes[i] & 0x3f);
    }
    return code >= least[length] && is_harmless(code) ? length : 0;
}

char *ar_text_tame(const char *bytes, size_t size)
{
    struct ar_text text;
    FILE *out = ar_text_begin(&text);

    for (size_t at = 0, length; at < size; at += length ?: 1) {
        length = ar_text_harmless_length(bytes + at, size - at);
        if (length)
            fwrite(bytes + at, 1, length, out);
        else
            fprintf(out, "\\x%02x", (uint8_t)bytes[at]);
    }
    return ar_text_end(&text);
}

char *ar_text_tame_string(const char *string)
{
    return ar_text_tame(string, strlen(string));
}

FILE *ar_text_begin(struct ar_text *text)
{
    text->out = open_memstream(&text->string, &text->size);
    if (!text->out)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    return text->out;
}

char *ar_text_end(struct ar_text *text)
{
    if (fclose(text->out) || !text->string)
        ar_cli_fail(EXIT_FAILURE, "out of memory");
    return text->string;
}
