/* Reads the options of channels and groups: fills in defaults, and refuses what cannot be obeyed.
 */
#pragma once

#include "kit/channel/state.h"

int ar_group_read_options(struct anyrdma_group_options *options,
                          const struct anyrdma_group_options *given,
                          const struct anyrdma_port *port);

int ar_channel_read_options(struct anyrdma_channel_options *options,
                            const struct anyrdma_channel_options *given,
                            const struct anyrdma_port *port);

/* Those of the group that a lone channel has to itself. */
struct anyrdma_group_options ar_lone_group_options(const struct anyrdma_channel_options *options,
                                                   const struct anyrdma_port *port);

/* The most completions that can wait at once: an error completes unsignalled requests too. */
uint64_t ar_group_cq_entries(const struct anyrdma_group_options *options, bool fixed_receives);
