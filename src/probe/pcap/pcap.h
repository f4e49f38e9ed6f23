/*
 * A pcap file that several processes append to, and that is whole at every instant. It needs no
 * device. One thread of a process may use it at a time.
 */
#pragma once

#include "base/value.h"
#include "probe/pcap/format.h"
#include "probe/pcap/seats.h"

enum {
    AR_PCAP_MAX_PACKET_BYTES = 4352,
};

struct ar_pcap {
    int fd;
    int append_fd; /* the same file; with O_APPEND, Linux would append a pwrite too */
    uint64_t device;
    uint64_t inode;
    uint64_t limit; /* on the file's size, or 0 */
    uint64_t end;   /* of the last packet that this process knows of */
    struct ar_pcap_seat seat;
};

struct ar_pcap_entry {
    struct ar_pcap_record record;
    uint8_t data[AR_PCAP_MAX_PACKET_BYTES];
};

/* Creates the file, or makes it private and mends its end. False if it is refused. */
bool ar_pcap_open(struct ar_pcap *pcap, const char *path, uint64_t limit,
                  struct ar_phrase *problem);
/* Whether both descriptors are still this file's. A forked child may have closed them. */
bool ar_pcap_is_open(const struct ar_pcap *pcap);
void ar_pcap_close(struct ar_pcap *pcap);

/*
 * Returns 0 or an errno value: EAGAIN if a stopped process keeps this packet out, ERANGE at the
 * limit, and EBADMSG if the file is damaged. The entry's record is changed meanwhile.
 */
int ar_pcap_append(struct ar_pcap *pcap, struct ar_pcap_entry *entry);
/* Removes the room that may be kept after the last packet. */
void ar_pcap_trim(struct ar_pcap *pcap);
