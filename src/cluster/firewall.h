/* Partitions of the IP network, as nftables rules on the switch's bridges. */
#pragma once

#include "cluster/plan.h"

/*
 * Makes the rules agree with the fabric's `ip_cuts`. It needs nftables only once there is one.
 * False, with the reason in `problem`, if they stay as they were.
 */
bool ar_firewall_follow(const struct ar_cluster_plan *plan, const struct ar_fabric_state *fabric,
                        struct ar_phrase *problem);
