/* Made-up hosts for unit tests. They open no network socket, and no other process meets them. */
#pragma once

#include "core/device/device.h"
#include "link/roce/carrier.h"

struct unit_host {
    struct ar_host host;
    char prefix[64];
    struct ar_gid address; /* its only one */
    bool is_down;          /* ar_port_refresh() makes a device notice a change */
    uint32_t next_block;   /* of QP numbers, for the next device that starts */

    /* Its end of a cable, for one device that has `has_wire`. */
    struct ar_carrier carrier;
    struct ar_inbound inbound;
    struct unit_packet {
        struct ar_address address;
        uint8_t data[8192];
    } packet;
};

/* `number` sets its address, 192.0.2.NUMBER, and its socket prefix. The host must last. */
void unit_host_init(struct unit_host *host, uint8_t number);

void unit_hosts_connect(struct unit_host *a, struct unit_host *b);

/* Not yet started. */
struct ar_device *unit_device_create(struct unit_host *host, uint32_t index, bool has_wire);

/* A cmocka set-up: the state becomes a new device that has been started. */
int unit_device_setup(void **state);
