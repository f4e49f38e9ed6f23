/* One lock guards all of rdma_cm. Functions of this folder expect it held unless they say not. */
#pragma once

void ar_cm_lock(void);
void ar_cm_unlock(void);
