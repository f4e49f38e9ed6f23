/*
 * How processes take turns at a capture. A writer holds a seat: a lock on one byte of the file,
 * which the kernel frees at its death and which a forked child does not inherit. All wait for the
 * first seat, so a writer is normally alone. If its holder is stopped, they move on to the next.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    AR_PCAP_SEATS = 64,
};

struct ar_pcap_seat {
    uint32_t number;  /* the one that is held, or was last */
    bool was_refused; /* so the next try does not wait */
};

/* Waits a short time at most. False if no seat is free. */
bool ar_pcap_seat_take(int fd, struct ar_pcap_seat *seat);
/* Keeps all others out, if there are none now. Does not wait. */
bool ar_pcap_seats_take_all(int fd);
void ar_pcap_seats_leave(int fd);

/* The seats that other processes hold: all, on a file system without locks. */
uint32_t ar_pcap_seats_count_others(int fd);
