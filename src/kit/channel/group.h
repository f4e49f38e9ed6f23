/* A group's life: what its channels share. */
#pragma once

#include "kit/channel/state.h"

/* The options have been checked. A `lone` group is for one channel, and has no SRQ. */
int ar_group_create(struct anyrdma_port *port, const struct anyrdma_group_options *options,
                    bool lone, struct anyrdma_group **group);
