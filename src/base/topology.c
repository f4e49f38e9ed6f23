#include "base/topology.h"

#include <dlfcn.h>
#include <hwloc.h>
#include <pthread.h>
#include <stdio.h>

#include "base/sys.h"

#define HWLOC_LIBRARY "libhwloc.so.15"
#define HWLOC_FUNCTIONS(X)     \
    X(bitmap_alloc)            \
    X(bitmap_first)            \
    X(bitmap_free)             \
    X(bitmap_isincluded)       \
    X(bitmap_isset)            \
    X(bitmap_weight)           \
    X(get_cpubind)             \
    X(get_obj_by_depth)        \
    X(get_type_depth)          \
    X(topology_destroy)        \
    X(topology_init)           \
    X(topology_is_thissystem)  \
    X(topology_load)           \
    X(topology_set_components) \
    X(topology_set_flags)      \
    X(topology_set_io_types_filter)

static struct {
#define DECLARE(name) __typeof__(hwloc_##name) *(name);
    HWLOC_FUNCTIONS(DECLARE)
    bool is_loaded;
} hw;

static void load_library(void)
{
    void *library = dlopen(HWLOC_LIBRARY, RTLD_NOW | RTLD_LOCAL);

#define FIND(name) &&(hw.name = dlsym(library, "hwloc_" #name))
    hw.is_loaded = library HWLOC_FUNCTIONS(FIND);
}

static hwloc_topology_t discover(void)
{
    /* x86 moves the calling thread to each CPU in turn. The others start accelerators' drivers. */
    static const char *const unwanted[] = {"x86",  "cuda",   "gl",  "levelzero",
                                           "nvml", "opencl", "rsmi"};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    hwloc_topology_t machine;

    pthread_once(&once, load_library);
    if (!hw.is_loaded || hw.topology_init(&machine))
        return NULL;
    for (size_t i = 0; i < ar_countof(unwanted); i++)
        hw.topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    /* Keeps the CPUs that a cpuset forbids, so that a device's place among them stays known. */
    hw.topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hw.topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hw.topology_load(machine) == 0)
        return machine;
    hw.topology_destroy(machine);
    return NULL;
}

static hwloc_obj_t first_object(hwloc_topology_t machine, hwloc_obj_type_t type)
{
    return hw.get_obj_by_depth(machine, hw.get_type_depth(machine, type), 0);
}

static int only_node_of(const struct hwloc_obj *object)
{
    return hw.bitmap_weight(object->nodeset) == 1 ? hw.bitmap_first(object->nodeset) : -1;
}

static void add_cpus(cpu_set_t *cpus, hwloc_const_bitmap_t more)
{
    for (unsigned int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (hw.bitmap_isset(more, cpu))
            CPU_SET(cpu, cpus);
}

/*
 * The main thread may be pinned, so add the CPUs of the others. Where its variables (HWLOC_XMLFILE,
 * HWLOC_SYNTHETIC, HWLOC_FSROOT) describe another machine, hwloc does not ask the kernel for them.
 */
static void allow_cpus_of_all_threads(hwloc_topology_t machine, cpu_set_t *allowed)
{
    hwloc_bitmap_t bound = hw.topology_is_thissystem(machine) ? hw.bitmap_alloc() : NULL;

    if (bound && hw.get_cpubind(machine, bound, HWLOC_CPUBIND_PROCESS) == 0)
        add_cpus(allowed, bound);
    hw.bitmap_free(bound);
}

static void read_cpus(hwloc_topology_t machine, struct ar_topology *topology)
{
    const bool has_nodes = only_node_of(first_object(machine, HWLOC_OBJ_MACHINE)) < 0;
    const struct hwloc_obj *core = NULL;

    allow_cpus_of_all_threads(machine, &topology->allowed);
    for (hwloc_obj_t cpu = first_object(machine, HWLOC_OBJ_PU); cpu; cpu = cpu->next_cousin) {
        if (!CPU_ISSET(cpu->os_index, &topology->allowed))
            continue;
        if (core && cpu->parent == core && core->type == HWLOC_OBJ_CORE)
            CPU_SET(cpu->os_index, &topology->siblings);
        core = cpu->parent;
        if (has_nodes)
            topology->node_of[cpu->os_index] = (int16_t)only_node_of(cpu);
    }
}

/* Returns the end of a sentence about the interface, or NULL if it has CPUs of its own. */
static const char *locate(hwloc_topology_t machine, const char *name, struct ar_topology *topology)
{
    hwloc_obj_t place = first_object(machine, HWLOC_OBJ_OS_DEVICE);

    while (place && strcmp(place->name, name) != 0)
        place = place->next_cousin;
    if (!place)
        return "is virtual or absent";
    while (!place->cpuset)
        place = place->parent;
    if (hw.bitmap_isincluded(first_object(machine, HWLOC_OBJ_MACHINE)->cpuset, place->cpuset))
        return "is equally near to every CPU";
    add_cpus(&topology->local, place->cpuset);
    topology->node = only_node_of(place);
    return topology->node < 0 ? "is near some CPUs" : NULL;
}

void ar_topology_read(const char *interface, struct ar_topology *topology)
{
    hwloc_topology_t machine = discover();
    char *remark = topology->remark;
    const size_t room = sizeof(topology->remark);

    *topology = (struct ar_topology){.node = -1};
    memset(topology->node_of, 0xff, sizeof(topology->node_of));
    sched_getaffinity(getpid(), sizeof(topology->allowed), &topology->allowed);
    if (!machine) {
        snprintf(remark, room, "the layout is unknown without " HWLOC_LIBRARY);
        return;
    }
    read_cpus(machine, topology);

    const char *finding = locate(machine, interface, topology);
    if (!*interface)
        snprintf(remark, room, "no interface is in use");
    else if (finding)
        snprintf(remark, room, "%s %s", interface, finding);
    else
        snprintf(remark, room, "%s is on node %d", interface, topology->node);
    hw.topology_destroy(machine);
}
