/* Writes the SO_REUSEPORT filter, which gives each packet the position of a socket. */
#pragma once

#include <linux/filter.h>

#include "link/roce/seats.h"

/* The first vendor-specific opcodes. These packets never leave the host. */
enum {
    AR_SEARCH_OPCODE = 0xc0, /* goes to the position in the low 16 bits of its PSN */
    AR_CHECK_OPCODE,         /* goes by its QP number, like any other */
};

struct ar_filter {
    uint32_t length;
    uint32_t end_block; /* blocks from here on found no room */
    struct sock_filter rules[BPF_MAXINSNS];
};

/* Packets for a block that has no rule go to `fallback`, whose process hands them over. */
void ar_filter_write(struct ar_filter *filter, const struct ar_seats *seats, uint16_t fallback,
                     uint32_t most_rules);
