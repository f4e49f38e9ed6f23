/* Interfering with this process's system calls. Each skips the case if the kernel cannot. */
#pragma once

#include <sys/syscall.h>

/* From now on the call fails with `error`, in every thread. */
void forbid(unsigned call, unsigned error);

/* This thread's next such call sleeps, before it begins, while another thread runs `meanwhile`. */
void hold_call(unsigned call, void (*meanwhile)(void));
