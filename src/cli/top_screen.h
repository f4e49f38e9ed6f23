/* `anyrdma top` on a terminal: the view of the table, and the keys. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* False unless the output is a terminal of a known type. It is restored at exit, at the latest. */
bool ar_top_screen_open(void);
void ar_top_screen_close(void);

void ar_top_screen_show(json_t *report);

/* Follows keys and resizes until then, and at least once. Exits on `q`, and dies of a signal. */
void ar_top_screen_serve(uint64_t until_ns);
