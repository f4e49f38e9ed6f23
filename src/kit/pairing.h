/* The verbs half of a connection: describes a QP to the peer, and takes it to RTS. */
#pragma once

#include "kit/handshake.h"

struct ar_pairing {
    struct ibv_qp *qp;
    struct anyrdma_connection_options options; /* with the defaults filled in */
    struct anyrdma_port_info port;
    struct ar_endpoint local;
    struct ar_endpoint peer;
    struct ibv_ah_attr path;
    uint8_t read_depth;
};

/* Checks the caller's QP and options, and keeps them. */
int ar_pairing_init(struct ar_pairing *pairing, struct anyrdma_port *port, struct ibv_qp *qp,
                    const struct anyrdma_connection_options *options);

/*
 * Fills in `local`, with a GID that suits the socket's address, and the peer's GID if it is known.
 */
int ar_pairing_describe(struct ar_pairing *pairing, struct anyrdma_port *port,
                        const struct sockaddr_storage *address);

/* Takes the QP to RTS. -EPROTOTYPE if the two ends' QP types or link layers differ. */
int ar_pairing_connect(struct ar_pairing *pairing);

int ar_check_private_data(const void *data, size_t length);
