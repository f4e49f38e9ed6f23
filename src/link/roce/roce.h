/* The RoCE link: RoCEv2 packets to other hosts, through a carrier. */
#pragma once

#include "link/roce/carrier.h"

/* Returns 0 or an explained errno value. */
typedef int ar_carrier_opener(struct ar_carrier **carrier);

/*
 * Makes the link's carrier as the device starts in a process, once ar_published.block is known.
 * At first it opens the host's UDP port. Replace or wrap it before the device is first opened.
 */
extern ar_carrier_opener *ar_roce_open_carrier;

void ar_roce_link_register(bool takes_local_traffic);

/* For a carrier that has packets which its descriptor does not show. On the progress thread. */
void ar_roce_receive(void);
