/* The probe's hooks in rdma_cm: faults that strike connections, and the capture of handshakes. */
#pragma once

void ar_connections_register(void);
