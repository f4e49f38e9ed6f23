#include "base/placement.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"

/* Picks the CPUs that threads may go to, and returns their description for the log. */
static const char *choose_cpus(const struct ar_affinity *affinity,
                               const struct ar_topology *topology, cpu_set_t *cpus)
{
    if (CPU_COUNT(&affinity->cpus)) {
        CPU_AND(cpus, &affinity->cpus, &topology->allowed);
        return affinity->is_base || CPU_EQUAL(cpus, &affinity->cpus)
                   ? "the CPUs that were asked for"
                   : "those of the CPUs asked for that are allowed";
    }
    CPU_AND(cpus, &topology->local, &topology->allowed);
    if (CPU_COUNT(cpus))
        return "its local CPUs";
    *cpus = topology->allowed;
    return CPU_COUNT(&topology->local) ? "the allowed CPUs, since none of its own is allowed"
                                       : "the allowed CPUs";
}

static int nth_cpu(const cpu_set_t *cpus, uint32_t index)
{
    int cpu = 0;

    while (!CPU_ISSET(cpu, cpus) || index--)
        cpu++;
    return cpu;
}

/* CPUs that were asked for go in order. Otherwise whole cores go before their second threads. */
static int pick_cpu(const struct ar_affinity *affinity, const struct ar_topology *topology,
                    const cpu_set_t *spare, uint32_t turn)
{
    cpu_set_t cores;

    if (CPU_COUNT(&affinity->cpus))
        return nth_cpu(spare, affinity->is_base ? 0 : turn % CPU_COUNT(spare));
    CPU_AND(&cores, spare, &topology->siblings);
    CPU_XOR(&cores, &cores, spare);
    return CPU_COUNT(&cores) ? nth_cpu(&cores, turn % CPU_COUNT(&cores)) : nth_cpu(spare, 0);
}

static int common_node(const struct ar_topology *topology, const cpu_set_t *cpus)
{
    const int node = topology->node_of[nth_cpu(cpus, 0)];

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus) && topology->node_of[cpu] != node)
            return -1;
    return node;
}

bool ar_placement_plan(const struct ar_affinity *affinity, const struct ar_topology *topology,
                       uint32_t turn, struct ar_place *places, size_t count)
{
    cpu_set_t spare;
    const char *origin = choose_cpus(affinity, topology, &spare);
    const bool is_scarce = (size_t)CPU_COUNT(&spare) < count;

    if (!CPU_COUNT(&spare))
        return ar_refuse(false, "affinity asks for CPUs %s, but this process may use only %s",
                         ar_cpus_text(&affinity->cpus).text, ar_cpus_text(&topology->allowed).text);
    for (struct ar_place *place = places; place < places + count; place++) {
        const char *share = affinity->mode == AR_AFFINITY_SHARED
                                ? "shares"
                                : "shares, for want of a CPU each, what is left of";

        if (affinity->mode == AR_AFFINITY_OFF) {
            *place = (struct ar_place){topology->allowed, -1, "affinity is off"};
            continue;
        }
        place->cpus = spare;
        if (affinity->mode == AR_AFFINITY_OWN &&
            (!is_scarce || (place == places && CPU_COUNT(&spare) > 1))) {
            const int cpu = pick_cpu(affinity, topology, &spare, turn);

            CPU_ZERO(&place->cpus);
            CPU_SET(cpu, &place->cpus);
            CPU_CLR(cpu, &spare);
            share = "has one of";
        }
        place->node = common_node(topology, &place->cpus);
        snprintf(place->reason, sizeof(place->reason), "%s; the thread %s %s", topology->remark,
                 share, origin);
    }
    return true;
}

void ar_place_thread(pthread_t thread, const char *name, const struct ar_place *place)
{
    const int error = pthread_setaffinity_np(thread, sizeof(place->cpus), &place->cpus);

    if (error)
        ar_log(AR_LOG_WARNING, "cannot move the %s thread to CPU %s: %s", name,
               ar_cpus_text(&place->cpus).text, strerror(error));
    else
        ar_log(AR_LOG_INFO, "the %s thread runs on CPU %s: %s", name,
               ar_cpus_text(&place->cpus).text, place->reason);
}
