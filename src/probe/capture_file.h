/* The process's one capture file, for all its devices and threads, and through fork and exit. */
#pragma once

#include "probe/pcap/pcap.h"

/* Under ar_process.starting. Returns 0 or an explained errno value. */
int ar_capture_file_open(const char *path);

bool ar_capture_file_has_ended(void);
/* Dates, snaps and appends a packet of `length` bytes. Explains a failure, and keeps errno. */
void ar_capture_file_write(struct ar_pcap_entry *entry, uint32_t length);
