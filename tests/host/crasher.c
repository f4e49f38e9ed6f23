/* Makes the device fault, and then crashes by itself. test_runtimes.py adds a sanitizer. */
#include <stdio.h>

#include "late_write.h"

static __attribute__((noinline)) void own_mistake(volatile int *nowhere)
{
    *nowhere = 1;
}

int main(int argc, char *argv[])
{
    (void)argv;
    write_to_protected_memory();
    write_to_replaced_memory();
    puts("the device's faults were caught");
    fflush(stdout);
    own_mistake((int *)(size_t)(argc * 8));
    return 0;
}
