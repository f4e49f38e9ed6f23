/* The bytes of a capture: classic pcap, with times in nanoseconds and raw IP packets. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    AR_PCAP_HEADER_BYTES = 24,
    AR_PCAP_BLANK_TAGS = 100,
};

struct ar_pcap_record {
    uint32_t seconds;
    uint32_t nanoseconds;
    uint32_t stored_bytes;
    uint32_t original_bytes;
};

/* What follows a file's last packet. */
enum ar_pcap_tail {
    AR_PCAP_NOTHING,
    AR_PCAP_ONE_BLANK,
    AR_PCAP_BLANKS,
    AR_PCAP_TORN,   /* a record that the file's end cuts short */
    AR_PCAP_DAMAGE, /* something that is no record */
};

/* Whether the file begins with our header, or with as much of it as the file holds. */
bool ar_pcap_has_header(int fd);
/* False and errno if it cannot. */
bool ar_pcap_write_header(int fd);

/* A record of `bytes` in all that only holds a place. It is dated 1970, and has a tag. */
struct ar_pcap_record ar_pcap_blank(uint64_t bytes, uint32_t tag);

/* Moves `end`, where a record begins, past the last whole packet in the first `size` bytes. */
enum ar_pcap_tail ar_pcap_scan(int fd, uint64_t *end, uint64_t size);
