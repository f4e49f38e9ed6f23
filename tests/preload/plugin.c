/* A library that is opened locally, and looks up its own symbol in the default scope. */
#include <dlfcn.h>
#include <stdbool.h>

__attribute__((visibility("default"))) bool plugin_finds_itself(void);

/* libc searches this library only if it sees that the call came from here. */
bool plugin_finds_itself(void)
{
    const void *volatile found = dlsym(RTLD_DEFAULT, "plugin_finds_itself");

    return found;
}
