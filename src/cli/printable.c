#include "cli/printable.h"

#include <locale.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

void ar_printable_start(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
}

char *ar_make_printable(char *text)
{
    const char *end = text + strlen(text);

    for (char *at = text; at < end;) {
        wchar_t character;
        const size_t length = mbrtowc(&character, at, (size_t)(end - at), &(mbstate_t){0});

        if (length <= (size_t)(end - at) && iswprint((wint_t)character))
            at += length;
        else
            *at++ = '?';
    }
    return text;
}
