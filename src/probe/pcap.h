/* A pcap file that several processes append to. Opening one needs no device. */
#pragma once

#include <stdint.h>

struct ar_pcap_record {
    uint32_t seconds;
    uint32_t nanoseconds;
    uint32_t stored_bytes;
    uint32_t original_bytes;
};

/* Returns the descriptor; or -1, with the reason in `problem`. Packets begin at their IP header. */
int ar_pcap_open(const char *path, const char **problem);
