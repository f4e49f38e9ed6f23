/* Installing the handler of SIGSEGV and SIGBUS that ends a faulting copy. */
#pragma once

/* Puts the device's handler in front of whatever now handles SIGSEGV and SIGBUS. */
void ar_catch_faults(void);
