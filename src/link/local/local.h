/* The local link: shared memory between the processes of one user on one host. */
#pragma once

void ar_local_link_register(void);
