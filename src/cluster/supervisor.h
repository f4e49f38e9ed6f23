/*
 * The first process of a cluster. It alone keeps its capabilities in the user namespace, so it does
 * for the commands inside what they cannot: entering hosts, and changing the network.
 */
#pragma once

#include "cluster/plan.h"

/* With its signals blocked, as session.h has it. Returns the exit status of the plan's command. */
int ar_cluster_supervise(const struct ar_cluster_plan *plan);
