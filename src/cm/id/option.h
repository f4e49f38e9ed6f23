/* rdma_set_option, as Linux's ucma_set_option(). */
#pragma once

#include "cm/id/cma.h"

int ar_cm_id_set_option(struct ar_cm_id *id, uint32_t level, uint32_t name, const void *value,
                        size_t size);
