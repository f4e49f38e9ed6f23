/*
 * The blameless halves that several programs share. Messages are numbered from 1. There are ROUNDS
 * of them for "all", and FEW_ROUNDS for "few".
 */
#pragma once

#include <stdbool.h>

/* These meet the other half once, when they are ready. */
void take_all(bool mended);
void take_few(bool mended);
void echo_all(bool mended);
void lend_memory(bool mended); /* with message 1 in slot 0 */

/* These meet it before each message. */
void send_all_when_asked(bool mended);
void send_few_when_asked(bool mended);
