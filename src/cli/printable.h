/* Text from other processes, made safe for a terminal and for JSON. */
#pragma once

/* Names are read and shown as UTF-8, whatever the locale. Call this first. */
void ar_printable_start(void);

/* Replaces each byte that is not part of a printable character with ?, and returns the text. */
char *ar_make_printable(char *text);
