/* The native method of Nulls.java. It uses nothing of JNI, and so needs no header of the JDK's. */
#include "late_write.h"

__attribute__((visibility("default"))) void Java_Nulls_writeLate(void *environment, void *class);

void Java_Nulls_writeLate(void *environment, void *class)
{
    (void)environment;
    (void)class;
    write_to_protected_memory();
    write_to_replaced_memory();
}
