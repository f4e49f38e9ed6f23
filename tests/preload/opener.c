/*
 * A program that is not linked to libibverbs, but opens it as NCCL does, lists the devices and
 * closes it again, twice over. Usage: opener LIBIBVERBS PLUGIN [VERSION]
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>

#include "harness/check.h"

#define FIND(name) ((__typeof__(&(name)))find(library, #name, version))

static void *find(void *library, const char *name, const char *version)
{
    void *function = version ? dlvsym(library, name, version) : dlsym(library, name);

    CHECK(function && !dlerror());
    return function;
}

static void list_devices(const char *path, const char *version)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    struct ibv_device_attr attr;
    int count = 0;

    CHECK(library);
    CHECK(!dlvsym(library, "ibv_no_such_verb", "IBVERBS_1.1") && dlerror());

    struct ibv_device **devices = FIND(ibv_get_device_list)(&count);
    CHECK(devices && !devices[count] && !dlerror());
    for (int i = 0; i < count; i++) {
        struct ibv_context *context = FIND(ibv_open_device)(devices[i]);

        CHECK(context && FIND(ibv_query_device)(context, &attr) == 0);
        printf("%s %#x\n", devices[i]->name, attr.vendor_id);
        CHECK(FIND(ibv_close_device)(context) == 0);
    }
    FIND(ibv_free_device_list)(devices);
    CHECK(dlclose(library) == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    void *plugin = dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    bool (*finds_itself)(void) = find(plugin, "plugin_finds_itself", NULL);
    CHECK(finds_itself());
    /* From the program, the next library is the preloaded one, which has this. */
    CHECK(dlsym(RTLD_NEXT, "ibv_open_device"));
    /* A wrapper is given only for what the library has. */
    CHECK(!dlsym(plugin, "ibv_open_device") && dlerror());

    list_devices(argv[1], argv[3]);
    list_devices(argv[1], argv[3]);
    return 0;
}
